#include "storage/remote/reading/object_cache.h"

#include <pthread.h>

#include <algorithm>
#include <bit>
#include <condition_variable>
#include <exception>
#include <set>
#include <tuple>
#include <utility>

#include "base/bytes.h"
#include "base/immortal.h"
#include "base/limits.h"
#include "runtime/job.h"
#include "runtime/workers.h"

namespace ckpt {

/// The memory of one piece. Large ones come in few sizes, so that they can be used again, and
/// straight from the system, since each thread's heap would keep what it once had.
class PieceMemory {
 public:
  static std::size_t capacity_for(std::uint64_t size) {
    return size < kLarge ? size : size > 4 * kMiB ? round_up(size, kMiB) : std::bit_ceil(size);
  }

  PieceMemory() = default;
  explicit PieceMemory(std::size_t capacity) : capacity_(capacity) {
    if (capacity < kLarge) {
      small_ = std::make_unique_for_overwrite<std::byte[]>(capacity);
    } else {
      large_.emplace(capacity);
    }
  }

  std::size_t capacity() const { return capacity_; }
  std::byte* data() const { return large_ ? large_->data() : small_.get(); }

 private:
  static constexpr std::size_t kLarge = 128 * kKiB;

  std::size_t capacity_ = 0;
  std::unique_ptr<std::byte[]> small_;
  std::optional<Buffer> large_;
};

struct CachedPiece {
  enum class State { awaited, ready, lost };

  CachedObject* object = nullptr;
  ByteRange range;
  PieceMemory memory;
  State state = State::awaited;
  unsigned holds = 1;
  std::exception_ptr failure;
  std::condition_variable settled;
};

namespace {

constexpr std::size_t kPieceOverhead = 320;
constexpr std::size_t kMostHelpers = 31;

constinit Immortal<std::mutex> cache_mutex;
constinit ObjectCache* the_cache = nullptr;
constinit std::atomic<std::size_t> open_objects = 0;
constinit std::atomic<std::uint64_t> next_serial = 0;

}  // namespace

/// All of it is guarded by `cache_mutex`.
class ObjectCache {
 public:
  static ObjectCache& instance() {
    if (the_cache == nullptr) the_cache = new ObjectCache;
    return *the_cache;
  }

  /// The open object of the same version, or else this one.
  std::shared_ptr<CachedObject> share(const std::shared_ptr<CachedObject>& object) {
    if (object->info_.version.empty() && !object->store_->is_immutable()) return object;
    if (const auto known = objects_.find(object.get()); known != objects_.end()) {
      if (std::shared_ptr<CachedObject> alive = (*known)->weak_from_this().lock()) return alive;
      objects_.erase(known);
    }
    objects_.insert(object.get());
    return object;
  }

  void forget(CachedObject& object) {
    while (!object.pieces_.empty()) evict(object.pieces_.begin()->second);
    const auto known = objects_.find(&object);
    if (known != objects_.end() && *known == &object) objects_.erase(known);
  }

  std::uint64_t room() const { return kObjectCacheBudget - held_bytes_; }

  /// A new piece with one hold.
  std::optional<PiecePosition> add(CachedObject& object, ByteRange range) {
    const std::size_t capacity = PieceMemory::capacity_for(range.size());
    if (capacity + kPieceOverhead > room()) return std::nullopt;
    PieceMemory memory;
    while (idle_bytes_ + capacity + kPieceOverhead > room()) {
      PieceMemory freed = evict(idle_.begin());
      if (freed.capacity() == capacity) memory = std::move(freed);
    }
    if (memory.capacity() != capacity) memory = PieceMemory(capacity);
    const auto piece = held_.emplace(held_.end());
    piece->object = &object;
    piece->range = range;
    piece->memory = std::move(memory);
    held_bytes_ += cost_of(*piece);
    object.pieces_.emplace(range.end, piece);
    return piece;
  }

  void hold(PiecePosition piece) {
    if (piece->holds++ > 0) return;
    held_.splice(held_.end(), idle_, piece);
    held_bytes_ += cost_of(*piece);
    idle_bytes_ -= cost_of(*piece);
  }

  void release(PiecePosition piece) {
    if (--piece->holds > 0) return;
    held_bytes_ -= cost_of(*piece);
    if (piece->state == CachedPiece::State::lost) {
      held_.erase(piece);
    } else {
      idle_.splice(idle_.end(), held_, piece);
      idle_bytes_ += cost_of(*piece);
    }
  }

  static void lose(CachedPiece& piece) {
    piece.object->pieces_.erase(piece.range.end);
    piece.state = CachedPiece::State::lost;
  }

  std::size_t take_helpers(std::size_t wanted) {
    const std::size_t taken = std::min(wanted, kMostHelpers - helpers_);
    helpers_ += taken;
    return taken;
  }
  void return_helpers(std::size_t count) { helpers_ -= count; }

  /// A forked child does not have the threads that hold pieces, or wait for them.
  void disown_threads() {
    for (CachedPiece& piece : held_) {
      if (piece.state != CachedPiece::State::lost) lose(piece);
      piece.memory = {};
    }
    orphans_.splice(orphans_.end(), held_);
    held_bytes_ = 0;
    helpers_ = 0;
  }

 private:
  struct ByVersion {
    static auto key(const CachedObject* object) {
      return std::tie(object->store_, object->info_.key, object->info_.version, object->info_.size);
    }
    bool operator()(const CachedObject* a, const CachedObject* b) const { return key(a) < key(b); }
  };

  static std::size_t cost_of(const CachedPiece& piece) {
    return piece.memory.capacity() + kPieceOverhead;
  }

  PieceMemory evict(PiecePosition piece) {
    idle_bytes_ -= cost_of(*piece);
    piece->object->pieces_.erase(piece->range.end);
    PieceMemory memory = std::move(piece->memory);
    idle_.erase(piece);
    return memory;
  }

  std::set<CachedObject*, ByVersion> objects_;
  std::list<CachedPiece> held_;
  std::list<CachedPiece> idle_;  // The longest unused first.
  std::list<CachedPiece> orphans_;
  std::size_t held_bytes_ = 0;
  std::size_t idle_bytes_ = 0;
  std::size_t helpers_ = 0;
};

namespace {

[[maybe_unused]] const int cache_fork_handlers =
    ::pthread_atfork([] { cache_mutex->lock(); }, [] { cache_mutex->unlock(); },
                     [] {
                       if (the_cache != nullptr) the_cache->disown_threads();
                       cache_mutex->unlock();
                     });

class BorrowedHelpers {
 public:
  explicit BorrowedHelpers(std::size_t wanted) {
    const std::lock_guard lock(*cache_mutex);
    count_ = ObjectCache::instance().take_helpers(wanted);
  }
  BorrowedHelpers(const BorrowedHelpers&) = delete;
  BorrowedHelpers& operator=(const BorrowedHelpers&) = delete;
  ~BorrowedHelpers() {
    const std::lock_guard lock(*cache_mutex);
    the_cache->return_helpers(count_);
  }

  unsigned count() const { return static_cast<unsigned>(count_); }

 private:
  std::size_t count_ = 0;
};

}  // namespace

PieceHold& PieceHold::operator=(PieceHold&& other) noexcept {
  std::swap(piece_, other.piece_);
  std::swap(must_fetch_, other.must_fetch_);
  return *this;
}

PieceHold::~PieceHold() {
  if (!piece_) return;
  const PiecePosition piece = *piece_;
  const std::lock_guard lock(*cache_mutex);
  if (must_fetch_) {
    ObjectCache::lose(*piece);
    piece->settled.notify_all();
  }
  the_cache->release(piece);
}

CachedPiece& PieceHold::piece() const {
  return *piece_.value();
}

ByteRange PieceHold::range() const {
  return piece().range;
}

void PieceHold::fetch(std::size_t requests) {
  CachedPiece& own = piece();
  std::exception_ptr failure;
  try {
    own.object->fetch(own.range.begin, {own.memory.data(), own.range.size()}, requests);
  } catch (...) {
    failure = std::current_exception();
  }
  const std::lock_guard lock(*cache_mutex);
  must_fetch_ = false;
  own.state = CachedPiece::State::ready;
  own.settled.notify_all();
  if (!failure) return;
  ObjectCache::lose(own);
  // Those who wait would each go through all the retries again. But they may work for another job.
  if (!job_is_cancelled()) own.failure = failure;
  std::rethrow_exception(failure);
}

bool PieceHold::copy(std::uint64_t offset, std::span<std::byte> out) const {
  CachedPiece& own = piece();
  {
    std::unique_lock lock(*cache_mutex);
    while (own.state == CachedPiece::State::awaited) {
      throw_if_job_cancelled();
      own.settled.wait_for(lock, std::chrono::milliseconds(50));
    }
    if (own.failure) std::rethrow_exception(own.failure);
    if (own.state == CachedPiece::State::lost) return false;
  }
  std::memcpy(out.data(), own.memory.data() + (offset - own.range.begin), out.size());
  return true;
}

std::shared_ptr<CachedObject> CachedObject::open(StorePtr store, ObjectInfo info,
                                                 std::string_view head) {
  head = head.substr(0, info.size);
  const auto made = std::make_shared<CachedObject>(std::move(store), std::move(info));
  std::shared_ptr<CachedObject> object;
  const std::lock_guard lock(*cache_mutex);
  ObjectCache& cache = ObjectCache::instance();
  object = cache.share(made);
  if (head.empty() || !object->pieces_.empty()) return object;
  if (const auto piece = cache.add(*object, {0, head.size()})) {
    std::memcpy((*piece)->memory.data(), head.data(), head.size());
    (*piece)->state = CachedPiece::State::ready;
    object->history_.note((*piece)->range);
    cache.release(*piece);
  }
  return object;
}

bool CachedObject::any_is_open() {
  return open_objects.load(std::memory_order_relaxed) > 0;
}

CachedObject::CachedObject(StorePtr store, ObjectInfo info)
    : store_(std::move(store)),
      info_(std::move(info)),
      serial_(next_serial++),
      history_(info_.size) {
  ++open_objects;
}

CachedObject::~CachedObject() {
  --open_objects;
  const std::lock_guard lock(*cache_mutex);
  if (the_cache != nullptr) the_cache->forget(*this);
}

PieceHold CachedObject::piece_at(std::uint64_t offset, const Choice& choose) {
  const std::lock_guard lock(*cache_mutex);
  ObjectCache& cache = ObjectCache::instance();
  const auto next = pieces_.upper_bound(offset);
  const ByteRange gap{next == pieces_.begin() ? 0 : std::prev(next)->first,
                      next == pieces_.end() ? size() : next->second->range.begin};
  if (gap.end <= offset) {
    cache.hold(next->second);
    return {next->second, false};
  }
  const ByteRange range = choose(gap, cache.room(), history_);
  const auto piece = range.size() == 0 ? std::nullopt : cache.add(*this, range);
  return piece ? PieceHold(*piece, true) : PieceHold();
}

void CachedObject::fetch(std::uint64_t offset, std::span<std::byte> out,
                         std::size_t requests) const {
  const std::size_t step = divide_up(out.size(), std::max<std::size_t>(requests, 1));
  request_together(divide_up(out.size(), step), [&](std::size_t part) {
    store_->read(info_, offset + part * step,
                 out.subspan(part * step, std::min(step, out.size() - part * step)));
  });
}

void request_together(std::size_t count, const std::function<void(std::size_t)>& task) {
  if (count == 0) return;
  if (count == 1) return task(0);
  const BorrowedHelpers helpers(count - 1);
  parallel_for({.threads = 1 + helpers.count(), .cancelled = job_context().cancelled}, count,
               [&](std::size_t index, unsigned) { task(index); });
}

}  // namespace ckpt

#include "async/snapshot.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "async/device_memory.h"
#include "async/host_memory.h"
#include "base/bytes.h"
#include "base/limits.h"
#include "kernels/stream_copy.h"
#include "model/contents.h"
#include "runtime/workers.h"
#include "sources/basic.h"
#include "sources/checksummed.h"

namespace ckpt {
namespace {

/// A range of a source, and where in the snapshot buffer it goes.
struct CopyRange {
  SourcePtr source;
  std::uint64_t begin = 0;
  std::uint64_t size = 0;
  std::uint64_t place = 0;
  SourcePtr staged = {};

  const DeviceMemory* on_device() const { return dynamic_cast<const DeviceMemory*>(source.get()); }
};

class Snapshot {
 public:
  explicit Snapshot(Contents& contents) {
    std::set<const Tensor*> seen;
    std::map<const Source*, std::size_t> numbers;
    std::vector<Reach> reaches;
    contents.graph.for_each_reachable(contents.root, [&](Value value) {
      if (!contents.graph.is(value, Kind::tensor)) return;
      Tensor& view = contents.graph.tensor(value).view;
      if (!view.storage || !seen.insert(&view).second) return;
      const std::size_t source =
          numbers.try_emplace(view.storage.get(), numbers.size()).first->second;
      const std::uint64_t span = divide_up(spanned_elements(view) * bit_width(view.dtype), 8);
      const std::uint64_t begin =
          span == 0 ? 0 : static_cast<std::uint64_t>(view.offset) * item_size(view.dtype);
      reaches.push_back({source, begin, begin + span, &view});
    });
    std::sort(reaches.begin(), reaches.end(), [](const Reach& a, const Reach& b) {
      return std::tie(a.source, a.begin, a.end) < std::tie(b.source, b.begin, b.end);
    });
    for (auto first = reaches.begin(), next = first; first != reaches.end(); first = next) {
      std::uint64_t end = first->end;
      for (++next; next != reaches.end() && next->source == first->source && next->begin < end;
           ++next)
        end = std::max(end, next->end);
      plan({first, next}, end);
    }
    lay_out();
  }

  std::uint64_t size() const { return size_; }
  Pinning pinning() const { return {devices_, transfers_.empty() ? 0 : transfers_[0].device}; }

  // The devices copy while the host's threads do.
  void fill(const SnapshotBuffer& buffer, const Runtime& runtime) const {
    std::set<int> busy;
    std::exception_ptr failure;
    const auto attempt = [&](const auto& work) {
      try {
        work();
      } catch (...) {
        if (!failure) failure = std::current_exception();
      }
    };
    attempt([&] {
      start_device_copies(buffer, busy);
      copy_on_host(buffer, runtime);
    });
    // Even after a failure: the buffer must not go back to the pool while a device writes to it.
    for (const int device : busy) attempt([&] { devices_->finish_copies(device); });
    if (failure) std::rethrow_exception(failure);
  }

  void redirect(const SourcePtr& buffer) {
    for (const Use& use : uses_) {
      if (use.gathered) use.view->strides = c_strides(use.view->shape);
      use.view->offset = static_cast<std::int64_t>(use.offset / item_size(use.view->dtype));
      CopyRange& piece = pieces_[use.piece];
      if (!piece.staged)
        piece.staged = with_records_of(*use.view, slice(buffer, piece.place, piece.size));
      use.view->storage = piece.staged;
    }
  }

 private:
  /// The bytes of its storage from a view's first element to its last.
  struct Reach {
    std::size_t source;
    std::uint64_t begin;
    std::uint64_t end;
    Tensor* view;
  };

  /// A stretch of a device's memory, and where in the snapshot buffer it goes.
  struct Transfer {
    int device;
    const std::byte* from;
    std::uint64_t size;
    std::uint64_t place;
  };

  struct Use {
    Tensor* view;
    std::size_t piece;
    std::uint64_t offset;
    bool gathered;
  };

  // Views that overlap are copied once and as they lie, strides and all, which is a plain copy.
  // Only host views that leave out most of their span are gathered; on a device that would take a
  // kernel.
  void plan(std::span<const Reach> overlapping, std::uint64_t end) {
    const SourcePtr& storage = overlapping[0].view->storage;
    const auto* on_device = dynamic_cast<const DeviceMemory*>(storage.get());
    if (on_device != nullptr) devices_ = &on_device->devices();
    std::set<std::string> distinct;
    std::uint64_t used = 0;
    std::uint64_t widest = 1;
    for (const Reach& each : overlapping) {
      if (overlapping.size() == 1 || distinct.insert(view_key(*each.view)).second)
        used += byte_size(*each.view);
      widest = std::max<std::uint64_t>(widest, item_size(each.view->dtype));
    }
    const std::uint64_t begin = overlapping[0].begin / widest * widest;
    if (on_device == nullptr && end - begin > 2 * used) return gather(overlapping);
    const std::size_t piece = add_piece(storage, begin, end - begin);
    for (const Reach& each : overlapping)
      uses_.push_back({each.view, piece, each.begin - begin, false});
  }

  void gather(std::span<const Reach> reaches) {
    std::map<std::string, std::size_t> tied;
    for (const Reach& each : reaches) {
      const auto [known, is_new] = tied.try_emplace(view_key(*each.view));
      if (is_new) known->second = add_piece(dense_bytes(*each.view), 0, byte_size(*each.view));
      uses_.push_back({each.view, known->second, 0, true});
    }
  }

  std::size_t add_piece(SourcePtr source, std::uint64_t begin, std::uint64_t size) {
    pieces_.push_back({std::move(source), begin, size});
    return pieces_.size() - 1;
  }

  // Pieces on a device that overlap share one transfer, even if their sources differ.
  void lay_out() {
    std::multimap<std::pair<int, const std::byte*>, CopyRange*> by_address;
    for (CopyRange& piece : pieces_) {
      if (const DeviceMemory* memory = piece.on_device()) {
        by_address.emplace(std::pair(memory->device(), memory->data() + piece.begin), &piece);
      } else {
        piece.place = size_;
        size_ += round_up(piece.size, 64);
      }
    }
    for (const auto& [address, piece] : by_address) {
      const auto [device, from] = address;
      if (transfers_.empty() || transfers_.back().device != device ||
          from >= transfers_.back().from + transfers_.back().size)
        transfers_.push_back({device, from, 0, size_});
      Transfer& transfer = transfers_.back();
      const auto offset = static_cast<std::uint64_t>(from - transfer.from);
      piece->place = transfer.place + offset;
      transfer.size = std::max(transfer.size, offset + piece->size);
      size_ = transfer.place + round_up(transfer.size, 64);
    }
  }

  template <class Range, class Visit>
  static void for_each_span(const Range& range, const SnapshotBuffer& buffer, std::uint64_t most,
                            Visit&& visit) {
    for (std::uint64_t done = 0; done < range.size;) {
      const std::span<std::byte> target =
          buffer.span_at(range.place + done, std::min(most, range.size - done));
      visit(done, target);
      done += target.size();
    }
  }

  void start_device_copies(const SnapshotBuffer& buffer, std::set<int>& busy) const {
    for (const Transfer& transfer : transfers_) {
      busy.insert(transfer.device);
      for_each_span(transfer, buffer, transfer.size,
                    [&](std::uint64_t offset, std::span<std::byte> target) {
                      devices_->start_copy(transfer.device, transfer.from + offset, target);
                    });
    }
  }

  void copy_on_host(const SnapshotBuffer& buffer, const Runtime& runtime) const {
    std::vector<std::tuple<const Source*, std::uint64_t, std::span<std::byte>>> copies;
    for (const CopyRange& piece : pieces_) {
      if (piece.on_device() != nullptr) continue;
      for_each_span(piece, buffer, 8 * kMiB,
                    [&](std::uint64_t offset, std::span<std::byte> target) {
                      copies.emplace_back(piece.source.get(), piece.begin + offset, target);
                    });
    }
    parallel_for(runtime, copies.size(), [&](std::size_t index, unsigned) {
      const auto& [source, offset, target] = copies[index];
      const auto* memory = dynamic_cast<const HostMemory*>(source);
      memory != nullptr ? stream_copy(memory->data() + offset, target)
                        : source->read(offset, target);
    });
  }

  std::vector<CopyRange> pieces_;
  std::vector<Transfer> transfers_;
  std::vector<Use> uses_;
  std::uint64_t size_ = 0;
  Devices* devices_ = nullptr;
};

}  // namespace

bool take_snapshot(Checkpoint& checkpoint, SnapshotPool& pool, const Runtime& runtime) {
  Snapshot snapshot(contents_of(checkpoint));
  const std::shared_ptr<SnapshotBuffer> buffer = pool.borrow(snapshot.size(), snapshot.pinning());
  if (!buffer) return false;
  snapshot.fill(*buffer, runtime);
  snapshot.redirect(buffer);
  return true;
}

}  // namespace ckpt

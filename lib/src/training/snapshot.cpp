#include "training/snapshot.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "io/workers.h"
#include "kernels/stream_copy.h"
#include "model/bytes.h"
#include "model/contents.h"
#include "model/limits.h"
#include "sources/basic.h"
#include "training/device_memory.h"
#include "training/host_memory.h"

namespace ckpt {
namespace {

/// A range of a source, and where in the staging area it goes.
struct Piece {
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
    contents.graph.for_each_reachable(contents.root, [&](Value value) {
      if (!contents.graph.is(value, Kind::tensor)) return;
      Tensor& view = contents.graph.tensor(value).view;
      if (view.storage && seen.insert(&view).second) plan(view);
    });
  }

  std::uint64_t size() const { return size_; }
  Devices* devices() const { return devices_; }

  // On the caller's thread, which is the only one that knows its per-thread stream.
  void order_devices() const {
    std::set<std::pair<int, void*>> ordered;
    for (const Piece& piece : pieces_) {
      const DeviceMemory* memory = piece.on_device();
      if (memory != nullptr && ordered.emplace(memory->device(), memory->stream()).second)
        devices_->order_after(memory->device(), memory->stream());
    }
  }

  // The devices copy while the host's threads do.
  void fill(const StagingArea& area, const Runtime& runtime) const {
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
      order_devices();
      start_device_copies(area, busy);
      copy_on_host(area, runtime);
    });
    // Even after a failure: the area must not go back to the pool while a device writes to it.
    for (const int device : busy) attempt([&] { devices_->finish_copies(device); });
    if (failure) std::rethrow_exception(failure);
  }

  void redirect(const SourcePtr& area) {
    for (Piece& piece : pieces_) piece.staged = slice(area, piece.place, piece.size);
    for (const Use& use : uses_) {
      if (use.gathered) use.view->strides = c_strides(use.view->shape);
      use.view->offset = 0;
      use.view->storage = pieces_[use.piece].staged;
    }
  }

 private:
  struct Use {
    Tensor* view;
    std::size_t piece;
    bool gathered;
  };

  // A view is copied as it lies, strides and all, which is a plain copy. Only a host view that
  // leaves out most of its span is gathered; on a device that would take a kernel.
  void plan(Tensor& view) {
    const auto* on_device = dynamic_cast<const DeviceMemory*>(view.storage.get());
    if (on_device != nullptr) devices_ = &on_device->devices();
    const std::uint64_t span = divide_up(spanned_elements(view) * bit_width(view.dtype), 8);
    const std::uint64_t begin =
        span == 0 ? 0 : static_cast<std::uint64_t>(view.offset) * item_size(view.dtype);
    const bool gathered = on_device == nullptr && span > 2 * byte_size(view);
    const auto [known, is_new] = by_range_.try_emplace(
        {view.storage.get(), begin, span, gathered ? view_key(view) : ""}, pieces_.size());
    if (is_new) {
      pieces_.push_back(gathered ? Piece{dense_bytes(view), 0, byte_size(view), size_}
                                 : Piece{view.storage, begin, span, size_});
      size_ += round_up(pieces_.back().size, 64);
    }
    uses_.push_back({&view, known->second, gathered});
  }

  template <class Visit>
  static void for_each_room(const Piece& piece, const StagingArea& area, std::uint64_t most,
                            Visit&& visit) {
    for (std::uint64_t done = 0; done < piece.size;) {
      const std::span<std::byte> room =
          area.room_at(piece.place + done, std::min(most, piece.size - done));
      visit(piece.begin + done, room);
      done += room.size();
    }
  }

  void start_device_copies(const StagingArea& area, std::set<int>& busy) const {
    for (const Piece& piece : pieces_) {
      const DeviceMemory* memory = piece.on_device();
      if (memory == nullptr) continue;
      busy.insert(memory->device());
      for_each_room(piece, area, piece.size, [&](std::uint64_t offset, std::span<std::byte> room) {
        devices_->start_copy(memory->device(), memory->data() + offset, room);
      });
    }
  }

  void copy_on_host(const StagingArea& area, const Runtime& runtime) const {
    std::vector<std::tuple<const Source*, std::uint64_t, std::span<std::byte>>> copies;
    for (const Piece& piece : pieces_) {
      if (piece.on_device() != nullptr) continue;
      for_each_room(piece, area, 8 * kMiB, [&](std::uint64_t offset, std::span<std::byte> room) {
        copies.emplace_back(piece.source.get(), offset, room);
      });
    }
    parallel_for(runtime, copies.size(), [&](std::size_t index, unsigned) {
      const auto& [source, offset, room] = copies[index];
      const auto* memory = dynamic_cast<const HostMemory*>(source);
      memory != nullptr ? stream_copy(memory->data() + offset, room) : source->read(offset, room);
    });
  }

  std::vector<Piece> pieces_;
  std::vector<Use> uses_;
  std::map<std::tuple<const Source*, std::uint64_t, std::uint64_t, std::string>, std::size_t>
      by_range_;
  std::uint64_t size_ = 0;
  Devices* devices_ = nullptr;
};

}  // namespace

bool move_to_staging(Checkpoint& checkpoint, StagingPool& pool, const Runtime& runtime) {
  Snapshot snapshot(contents_of(checkpoint));
  const std::shared_ptr<StagingArea> area = pool.borrow(snapshot.size(), snapshot.devices());
  if (!area) {
    snapshot.order_devices();
    return false;
  }
  snapshot.fill(*area, runtime);
  snapshot.redirect(area);
  return true;
}

}  // namespace ckpt

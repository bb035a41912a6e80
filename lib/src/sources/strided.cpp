#include <algorithm>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <utility>

#include "io/temporary_file.h"
#include "model/bytes.h"
#include "model/tensor.h"
#include "sources/basic.h"
#include "sources/element_source.h"
#include "sources/gather.h"

namespace ckpt {
namespace {

/// A large transposed view, rearranged once in a temporary file.
///
/// Read directly, a block of such a view takes a few bytes from every row of the storage. The spool
/// holds bands of columns, each a dense narrow matrix, so it is written and read in long pieces.
class Spool {
 public:
  Spool(const Gather& view, std::size_t item_size)
      : view_(view),
        item_size_(item_size),
        band_width_(kBandBytes / item_size),
        tile_height_(kTileBytes / kBandBytes),
        tiles_per_band_(divide_up(view.rows(), tile_height_)),
        tiles_(tiles_per_band_ * divide_up(view.columns(), band_width_)),
        file_(make_temporary_file()) {}

  /// The first threads to come share the work of filling it.
  void complete() {
    std::unique_lock lock(mutex_);
    if (next_tile_ < tiles_ && helpers_ < kMostHelpers) {
      ++helpers_;
      try {
        write_tiles(lock);
      } catch (...) {
        if (!lock.owns_lock()) lock.lock();
        failure_ = std::current_exception();
      }
      changed_.notify_all();
    }
    changed_.wait(lock, [&] { return written_ == tiles_ || failure_; });
    if (failure_) std::rethrow_exception(failure_);
  }

  void read(Positions range, std::byte* out) const {
    const std::uint64_t columns = view_.columns();
    const auto scratch = make_scratch(kScratchBytes);
    for (std::uint64_t band = 0; band * band_width_ < columns; ++band) {
      const Positions width = columns_of(band);
      // A band's elements keep their order, so those in the range are one stretch of it.
      const auto rank = [&](std::uint64_t position) {
        return position / columns * width.size() +
               std::clamp(position % columns, width.begin, width.end) - width.begin;
      };
      for (std::uint64_t at = rank(range.begin), end = rank(range.end); at < end;) {
        const std::uint64_t stop = std::min(end, at + kScratchBytes / item_size_);
        file_.read_at({scratch.get(), (stop - at) * item_size_},
                      (width.begin * view_.rows() + at) * item_size_);
        for (const std::byte* from = scratch.get(); at < stop;) {
          const std::uint64_t count = std::min(stop - at, width.size() - at % width.size());
          const std::uint64_t position =
              at / width.size() * columns + width.begin + at % width.size();
          std::memcpy(out + (position - range.begin) * item_size_, from, count * item_size_);
          from += count * item_size_;
          at += count;
        }
      }
    }
  }

 private:
  static constexpr std::size_t kBandBytes = 1 * kKiB;
  static constexpr std::size_t kTileBytes = 1 * kMiB;
  static constexpr int kMostHelpers = 4;

  Positions columns_of(std::uint64_t band) const {
    return {band * band_width_, std::min((band + 1) * band_width_, view_.columns())};
  }

  void write_tiles(std::unique_lock<std::mutex>& lock) {
    const auto tile = make_scratch(kTileBytes);
    while (next_tile_ < tiles_ && !failure_) {
      const std::uint64_t index = next_tile_++;
      lock.unlock();
      const Positions width = columns_of(index / tiles_per_band_);
      const std::uint64_t top = index % tiles_per_band_ * tile_height_;
      const Positions height{top, std::min(top + tile_height_, view_.rows())};
      view_.read_block(height, width, tile.get(), width.size());
      file_.write_at({tile.get(), height.size() * width.size() * item_size_},
                     (width.begin * view_.rows() + top * width.size()) * item_size_);
      lock.lock();
      ++written_;
    }
  }

  const Gather& view_;
  std::size_t item_size_;
  std::uint64_t band_width_;
  std::uint64_t tile_height_;
  std::uint64_t tiles_per_band_;
  std::uint64_t tiles_;
  Descriptor file_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::uint64_t next_tile_ = 0;
  std::uint64_t written_ = 0;
  int helpers_ = 0;
  std::exception_ptr failure_;
};

class Strided final : public ElementSource {
 public:
  explicit Strided(const Tensor& tensor)
      : ElementSource(element_count(tensor.shape), item_size(tensor.dtype)),
        view_(tensor),
        // Direct reads are then under 1 KiB for each 4 MiB block, and too many to ignore.
        needs_spool_(view_.columns() > 4096 && view_.rows() > 4 && size() > 16 * kMiB &&
                     spanned_elements(tensor) >= element_count(tensor.shape)) {}

 private:
  void read_elements(std::uint64_t first, std::size_t count, std::byte* out) const override {
    if (const std::shared_ptr<Spool> spool = needs_spool_ ? claim(count) : nullptr) {
      spool->complete();
      spool->read({first, first + count}, out);
    } else {
      view_.read({first, first + count}, out);
    }
  }

  // The spool goes once all of it has been read, so that a model's worth never piles up.
  // Null for a glance at a few elements, which is not worth making one for.
  std::shared_ptr<Spool> claim(std::size_t count) const {
    constexpr std::size_t kGlance = 16 * kKiB;
    const std::lock_guard lock(mutex_);
    if (!spool_ && count > kGlance) spool_ = std::make_shared<Spool>(view_, element_size());
    served_ += count * element_size();
    if (served_ < size()) return spool_;
    served_ = 0;
    return std::exchange(spool_, nullptr);
  }

  Gather view_;
  bool needs_spool_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<Spool> spool_;
  mutable std::uint64_t served_ = 0;
};

}  // namespace

SourcePtr dense_bytes(const Tensor& tensor) {
  check_view(tensor);
  const std::uint64_t size = byte_size(tensor);
  if (!is_contiguous(tensor)) return std::make_shared<Strided>(tensor);
  const auto offset = static_cast<std::uint64_t>(size == 0 ? 0 : tensor.offset);
  return slice(tensor.storage, offset * item_size(tensor.dtype), size);
}

}  // namespace ckpt

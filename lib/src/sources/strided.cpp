#include <algorithm>
#include <cmath>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <utility>

#include "base/bytes.h"
#include "model/tensor.h"
#include "sources/basic.h"
#include "sources/element_source.h"
#include "sources/gather.h"
#include "sources/remote/remote_view.h"
#include "storage/local/temporary_file.h"
#include "storage/remote/reading/foretelling.h"

namespace ckpt {
namespace {

/// How a view is cut up for a spool: as which matrix, and into what tiles.
struct Tiling {
  Gather view;
  std::uint64_t width = 1;
  std::uint64_t height = 1;
  double cost = HUGE_VAL;  ///< Of filling the spool and reading it, as `Gather::cost` counts.
};

// For a spool that is read `count` elements at a time.
Tiling cheapest_tiling(const Gather& view, std::size_t item_size, std::uint64_t count) {
  constexpr double kCostOfWriting = 2;
  // Many small spools may be filled at once.
  const std::uint64_t tile =
      std::clamp(view.rows() * view.columns() * item_size / 32, 256 * kKiB, kMiB) / item_size;
  Tiling best{view};
  for (std::size_t axes = 1; axes < view.axes(); ++axes) {
    const Gather matrix = view.with_row_axes(axes);
    for (std::uint64_t most = 16; most <= tile && most < 2 * matrix.columns(); most *= 2) {
      const std::uint64_t width = std::min(most, matrix.columns());
      const std::uint64_t height = std::min(tile / width, matrix.rows());
      const std::uint64_t piece = std::min(divide_up(count, matrix.columns()) * width, count);
      const auto cost_in_pieces = [&](std::uint64_t elements) {
        return static_cast<double>(kReadCostBytes) / static_cast<double>(elements * item_size);
      };
      const double cost = matrix.cost(height, width) + kCostOfWriting +
                          cost_in_pieces(height * width) + 1 + cost_in_pieces(piece);
      if (cost < best.cost) best = {matrix, width, height, cost};
    }
  }
  return best;
}

/// A transposed or permuted view, rearranged once in a temporary file.
///
/// Read directly, a block of such a view takes a few bytes from every row of the storage. The spool
/// holds bands of columns, each a dense narrow matrix, so it is written and read in long pieces.
class Spool {
 public:
  Spool(const Tiling& tiling, std::size_t item_size)
      : view_(tiling.view),
        item_size_(item_size),
        band_width_(tiling.width),
        tile_height_(tiling.height),
        tiles_per_band_(divide_up(view_.rows(), tile_height_)),
        tiles_(tiles_per_band_ * divide_up(view_.columns(), band_width_)),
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
    const bool in_one_row = range.begin / columns == (range.end - 1) / columns;
    const Positions touched = in_one_row
                                  ? Positions{range.begin % columns, (range.end - 1) % columns + 1}
                                  : Positions{0, columns};
    for (std::uint64_t band = touched.begin / band_width_; band * band_width_ < touched.end;
         ++band) {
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
  static constexpr int kMostHelpers = 4;

  Positions columns_of(std::uint64_t band) const {
    return {band * band_width_, std::min((band + 1) * band_width_, view_.columns())};
  }

  void write_tiles(std::unique_lock<std::mutex>& lock) {
    const auto tile = make_scratch(tile_height_ * band_width_ * item_size_);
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

  Gather view_;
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
      : ElementSource(element_count(tensor.shape), item_size(tensor.dtype)), view_(tensor) {}

  Inputs inputs() const override { return {&view_.storage()}; }

 private:
  void read_elements(std::uint64_t first, std::size_t count, std::byte* out) const override {
    if (const std::shared_ptr<Spool> spool = claim({first, first + count})) {
      spool->complete();
      spool->read({first, first + count}, out);
    } else {
      view_.read({first, first + count}, out);
    }
  }

  // What reading costs depends on the size of the reads, and so on the number of threads. Returns
  // how many elements at a time are too costly to read directly; 0 if this range gives no such
  // sign.
  std::uint64_t costly_count(Positions range) const {
    constexpr std::uint64_t kGlanceBytes = 64 * kKiB;
    constexpr std::uint64_t kLargestBlock = 4 * kMiB;
    const std::uint64_t elements = size() / element_size();
    std::uint64_t count = range.size();
    if (count * element_size() <= kGlanceBytes) {
      // A glance at a few elements is not worth a spool, but one after the other are.
      glanced_ += view_.cost(count) * static_cast<double>(count);
      if (glanced_ < kTolerableCost * static_cast<double>(elements)) return 0;
      glanced_ = 0;
    } else if (range.begin == 0 || range.end == elements) {
      // It may be what is left of a larger block.
      count = std::min(std::max(count, kLargestBlock / element_size()), elements);
    }
    return view_.cost(count) > kTolerableCost ? count : 0;
  }

  void consider_spool(Positions range) const {
    const std::uint64_t count = costly_count(range);
    if (count == 0) return;
    const Tiling tiling = cheapest_tiling(view_, element_size(), count);
    if (tiling.cost >= view_.cost(count)) return;
    try {
      spool_ = std::make_shared<Spool>(tiling, element_size());
    } catch (const Error&) {
      may_spool_ = false;  // With no folder for temporary files it is only slower.
    }
  }

  // Null if the range is to be read directly. The spool goes once all of it has been read, so that
  // a model's worth never piles up.
  std::shared_ptr<Spool> claim(Positions range) const {
    if (size() <= kMiB) return nullptr;
    const std::lock_guard lock(mutex_);
    if (!spool_ && may_spool_) consider_spool(range);
    served_ += range.size() * element_size();
    if (served_ < size()) return spool_;
    served_ = 0;
    glanced_ = 0;
    return std::exchange(spool_, nullptr);
  }

  static constexpr double kTolerableCost = 5;

  Gather view_;
  mutable std::mutex mutex_;
  mutable bool may_spool_ = true;
  mutable double glanced_ = 0;  // The cost of small reads, in elements.
  mutable std::shared_ptr<Spool> spool_;
  mutable std::uint64_t served_ = 0;
};

}  // namespace

SourcePtr dense_bytes(const Tensor& tensor) {
  check_view(tensor);
  const std::uint64_t size = byte_size(tensor);
  if (!is_contiguous(tensor)) {
    return reads_remotely(*tensor.storage) ? dense_bytes_of_remote_view(tensor)
                                           : std::make_shared<Strided>(tensor);
  }
  const auto offset = static_cast<std::uint64_t>(size == 0 ? 0 : tensor.offset);
  return slice(tensor.storage, offset * item_size(tensor.dtype), size);
}

}  // namespace ckpt

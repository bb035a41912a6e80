#include "sources/low_rank/product_grid.h"

#include <algorithm>
#include <bit>

#include "base/bytes.h"
#include "model/dtype.h"
#include "sources/element_source.h"
#include "sources/low_rank/matrix_product.h"
#include "sources/views.h"

namespace ckpt {
namespace {

Tensor cut_to(Tensor matrix, std::size_t axis, Positions range) {
  return slice_along(std::move(matrix), axis, static_cast<std::int64_t>(range.begin),
                     static_cast<std::int64_t>(range.size()));
}

}  // namespace

void read_matrix_block(const Tensor& matrix, Positions rows, Positions columns, void* out) {
  const Tensor block = cut_to(cut_to(matrix, 0, rows), 1, columns);
  const std::size_t size = item_size(block.dtype);
  auto* bytes = static_cast<std::byte*>(out);
  const bool is_whole = block.strides[0] == block.shape[1];
  if (block.strides[1] != 1 || (!is_whole && columns.size() * size < kReadCostBytes))
    return Gather(block).read({0, rows.size() * columns.size()}, bytes);
  // Long runs need no copy on the way.
  const std::uint64_t runs = is_whole ? 1 : rows.size();
  const std::uint64_t run_bytes = rows.size() / runs * columns.size() * size;
  for (std::uint64_t run = 0; run < runs; ++run) {
    const std::uint64_t first = static_cast<std::uint64_t>(block.offset) +
                                run * static_cast<std::uint64_t>(block.strides[0]);
    block.storage->read(first * size, {bytes + run * run_bytes, run_bytes});
  }
}

template <class T>
ProductGrid<T>::ProductGrid(Tensor left, Tensor right, double scale)
    : left_(std::move(left)), right_(std::move(right)), scale_(static_cast<T>(scale)) {
  constexpr std::uint64_t kRoom = kScratchBytes / sizeof(T);
  if (columns() > kRoom) {
    // A read may lie within one row, and the other rows of a taller tile would be wasted.
    width_ = kRoom / 4;
  } else {
    width_ = std::min(columns(), kRoom / 32);
    patch_height_ = std::min<std::uint64_t>(std::bit_floor(kRoom / width_), 256);
    // Taller tiles multiply faster, but a small read wastes more of them.
    tile_height_ =
        std::clamp<std::uint64_t>(std::bit_floor(2 * kRoom / columns()), 8, patch_height_);
  }
  // Eigen cuts a far deeper product by the size of the processor's cache, which would change bits.
  constexpr std::uint64_t kDeepest = 64;
  depth_ = std::min({static_cast<std::uint64_t>(left_.shape[1]), kRoom / width_, kDeepest});
}

template <class T>
void ProductGrid<T>::visit(Positions rows, Positions columns,
                           const std::function<void(const Patch<T>&)>& use) const {
  const auto rank = static_cast<std::uint64_t>(left_.shape[1]);
  const std::uint64_t top = rows.begin / tile_height_ * tile_height_;
  const std::uint64_t bottom = std::min(round_up(rows.end, tile_height_), this->rows());
  const std::uint64_t height = std::min(patch_height_, bottom - top);
  const auto sums = std::make_unique_for_overwrite<T[]>(height * width_);
  // With the usual ranks, each piece of a factor is read just once.
  const bool keeps_right = rank == depth_;
  const bool keeps_left = keeps_right && (bottom - top) * rank * sizeof(T) <= kScratchBytes;
  const auto left =
      std::make_unique_for_overwrite<T[]>((keeps_left ? bottom - top : height) * depth_);
  const auto right = std::make_unique_for_overwrite<T[]>(depth_ * width_);
  // Scaling a factor spares a pass over the far larger product.
  const auto read_left = [&](Positions lines, Positions inner) {
    read_matrix_block(left_, lines, inner, left.get());
    for (T& each : std::span(left.get(), lines.size() * inner.size())) each *= scale_;
  };
  if (keeps_left) read_left({top, bottom}, {0, rank});

  for (std::uint64_t column = columns.begin / width_ * width_; column < columns.end;
       column += width_) {
    for (std::uint64_t row = top; row < bottom; row += height) {
      const Patch<T> patch{{row, std::min(row + height, bottom)},
                           {column, std::min(column + width_, this->columns())},
                           sums.get()};
      const std::uint64_t width = patch.columns.size();
      const std::span<T> elements(patch.elements, patch.size());
      const T* left_rows = left.get() + (keeps_left ? (row - top) * rank : 0);
      std::ranges::fill(elements, T{0});
      for (std::uint64_t done = 0; done < rank; done += depth_) {
        const Positions inner{done, std::min(done + depth_, rank)};
        if (!keeps_left) read_left(patch.rows, inner);
        if (!keeps_right || row == top)
          read_matrix_block(right_, inner, patch.columns, right.get());
        for (std::uint64_t at = 0; at < patch.rows.size(); at += tile_height_) {
          add_product({std::min(tile_height_, patch.rows.size() - at), inner.size(), width},
                      left_rows + at * inner.size(), right.get(), patch.elements + at * width);
        }
      }
      use(patch);
    }
  }
}

template class ProductGrid<float>;
template class ProductGrid<double>;

}  // namespace ckpt

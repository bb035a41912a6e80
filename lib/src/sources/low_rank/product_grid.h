#pragma once

#include <cstdint>
#include <functional>

#include "ckpt/tensor.h"
#include "sources/gather.h"

namespace ckpt {

/// Reads a block of a 2-D tensor in C order.
void read_matrix_block(const Tensor& matrix, Positions rows, Positions columns, void* out);

/// A block of a matrix in memory, in C order.
template <class T>
struct Patch {
  Positions rows;
  Positions columns;
  T* elements = nullptr;

  std::uint64_t size() const { return rows.size() * columns.size(); }
};

/// The matrix scale × left × right, computed on demand in `float` or `double`. It is cut into tiles
/// that depend on its shape alone, so an element has the same bits whichever part is asked for. The
/// factors are read anew each time, since they can be as large as the product.
template <class T>
class ProductGrid {
 public:
  /// The factors have the dtype of `T`, and are not empty.
  ProductGrid(Tensor left, Tensor right, double scale);

  const Tensor& left() const { return left_; }
  const Tensor& right() const { return right_; }
  std::uint64_t rows() const { return static_cast<std::uint64_t>(left_.shape[0]); }
  std::uint64_t columns() const { return static_cast<std::uint64_t>(right_.shape[1]); }
  /// The largest size of a patch. Tiles start at multiples of these, among other places.
  std::uint64_t patch_height() const { return patch_height_; }
  std::uint64_t patch_width() const { return width_; }

  /// Gives `use` patches that cover the block, and perhaps more. It may change their elements.
  void visit(Positions rows, Positions columns,
             const std::function<void(const Patch<T>&)>& use) const;

 private:
  Tensor left_;
  Tensor right_;
  T scale_;
  std::uint64_t width_;
  std::uint64_t tile_height_ = 1;
  std::uint64_t patch_height_ = 1;
  std::uint64_t depth_;  // How much of the rank one product takes.
};

}  // namespace ckpt

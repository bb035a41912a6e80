#pragma once

#include <cstddef>

namespace ckpt {

struct ProductSize {
  std::size_t rows = 0;
  std::size_t depth = 0;
  std::size_t columns = 0;
};

/// `sums += left × right`, for dense matrices in C order of `float` or `double`. The order in which
/// it adds, and so the last bit of the result, may depend on the size.
template <class T>
void add_product(ProductSize size, const T* left, const T* right, T* sums);

}  // namespace ckpt

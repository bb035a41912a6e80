#include "sources/low_rank/matrix_product.h"

#include "kernels/instruction_set.h"
#include "sources/low_rank/eigen_product.h"

namespace ckpt {

template <class T>
void add_product(ProductSize size, const T* left, const T* right, T* sums) {
  auto* add = &add_eigen_product<T>;
#if defined(__x86_64__)
  if constexpr (std::is_same_v<T, float>)
    add = best_build<decltype(add)>(nullptr, add_product_with_avx2, nullptr, add);
#endif
  add(size, left, right, sums);
}

template void add_product(ProductSize, const float*, const float*, float*);
template void add_product(ProductSize, const double*, const double*, double*);

}  // namespace ckpt

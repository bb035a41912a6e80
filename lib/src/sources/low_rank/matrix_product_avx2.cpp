// Compiled for AVX2. The linker must not give other files any of its code, so Eigen gets another
// namespace here, and the file is always optimised, which inlines what it uses of the rest.
#if defined(__x86_64__)
#define Eigen EigenWithAvx2
#include "sources/low_rank/eigen_product.h"

namespace ckpt {

void add_product_with_avx2(ProductSize size, const float* left, const float* right, float* sums) {
  add_eigen_product(size, left, right, sums);
}

}  // namespace ckpt
#endif

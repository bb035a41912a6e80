// The one file that includes Eigen.
#include "sources/low_rank/matrix_product.h"

#include <Eigen/Core>

namespace ckpt {

template <class T>
void add_product(ProductSize size, const T* left, const T* right, T* sums) {
  using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  const auto rows = static_cast<Eigen::Index>(size.rows);
  const auto depth = static_cast<Eigen::Index>(size.depth);
  const auto columns = static_cast<Eigen::Index>(size.columns);
  Eigen::Map<Matrix>(sums, rows, columns).noalias() +=
      Eigen::Map<const Matrix>(left, rows, depth) * Eigen::Map<const Matrix>(right, depth, columns);
}

template void add_product(ProductSize, const float*, const float*, float*);
template void add_product(ProductSize, const double*, const double*, double*);

}  // namespace ckpt

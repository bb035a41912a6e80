#pragma once

#include <Eigen/Core>

#include "sources/low_rank/matrix_product.h"

// Eigen picks its instructions as it is compiled, so this goes into one file for each set.
namespace ckpt {

template <class T>
static void add_eigen_product(ProductSize size, const T* left, const T* right, T* sums) {
  using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  const auto rows = static_cast<Eigen::Index>(size.rows);
  const auto depth = static_cast<Eigen::Index>(size.depth);
  const auto columns = static_cast<Eigen::Index>(size.columns);
  Eigen::Map<Matrix>(sums, rows, columns).noalias() +=
      Eigen::Map<const Matrix>(left, rows, depth) * Eigen::Map<const Matrix>(right, depth, columns);
}

/// Only on x86-64.
void add_product_with_avx2(ProductSize size, const float* left, const float* right, float* sums);

}  // namespace ckpt

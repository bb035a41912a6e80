#pragma once

#include <cstddef>

#include "ckpt/tensor.h"

namespace ckpt {

/// The rows (axis 0) or columns (axis 1) of a matrix that a vector of integers lists, as float32.
/// They must all be in range.
Tensor pick_along(const Tensor& matrix, std::size_t axis, const Tensor& positions);

}  // namespace ckpt

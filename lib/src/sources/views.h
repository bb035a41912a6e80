#pragma once

#include "ckpt/tensor.h"

// Tensors that read the elements of another, and copy nothing.

namespace ckpt {

/// `count` positions along one axis, from `start` on.
Tensor slice_along(Tensor tensor, std::size_t axis, std::int64_t start, std::int64_t count);

/// The same elements, in C order, under a shape that has as many.
Tensor reshape(const Tensor& tensor, const Shape& shape);

}  // namespace ckpt

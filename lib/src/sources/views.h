#pragma once

#include <optional>

#include "ckpt/tensor.h"

// Tensors that read the elements of another, and copy nothing.

namespace ckpt {

/// `count` positions along one axis, from `start` on.
Tensor slice_along(Tensor tensor, std::size_t axis, std::int64_t start, std::int64_t count);

/// The same elements, in C order, under a shape that has as many.
Tensor reshape(const Tensor& tensor, const Shape& shape);

/// Axis `i` of the result is the tensor's axis `order[i]`.
Tensor permute(const Tensor& tensor, const std::vector<std::size_t>& order);

/// With a new axis of one element before `axis`.
Tensor insert_axis(Tensor tensor, std::size_t axis);

/// With `axis` as two: one of `runs` equal runs, and one of the positions in a run.
Tensor in_runs(Tensor tensor, std::size_t axis, std::int64_t runs);

/// The lengths that are in these positive proportions and add up to `length`. Unset unless all of
/// them are whole.
std::optional<Shape> in_proportion(std::int64_t length, const Shape& proportions);

/// The tensor cut along `axis` into slices of these lengths.
std::vector<Tensor> slices_along(const Tensor& tensor, std::size_t axis, const Shape& lengths);

}  // namespace ckpt

#include "sources/views.h"

#include <numeric>

#include "model/tensor.h"

namespace ckpt {

Tensor slice_along(Tensor tensor, std::size_t axis, std::int64_t start, std::int64_t count) {
  tensor.shape[axis] = count;
  if (element_count(tensor.shape) > 0) tensor.offset += start * tensor.strides[axis];
  return tensor;
}

Tensor reshape(const Tensor& tensor, const Shape& shape) {
  if (!is_contiguous(tensor)) return make_tensor(tensor.dtype, shape, dense_bytes(tensor));
  return {tensor.dtype, shape, c_strides(shape), tensor.offset, tensor.storage};
}

Tensor permute(const Tensor& tensor, const std::vector<std::size_t>& order) {
  Tensor result = tensor;
  for (std::size_t axis = 0; axis < order.size(); ++axis) {
    result.shape[axis] = tensor.shape[order[axis]];
    result.strides[axis] = tensor.strides[order[axis]];
  }
  return result;
}

Tensor insert_axis(Tensor tensor, std::size_t axis) {
  const auto at = static_cast<std::ptrdiff_t>(axis);
  tensor.shape.insert(tensor.shape.begin() + at, 1);
  tensor.strides.insert(tensor.strides.begin() + at, 0);
  return tensor;
}

Tensor in_runs(Tensor tensor, std::size_t axis, std::int64_t runs) {
  tensor = insert_axis(std::move(tensor), axis);
  tensor.shape[axis] = runs;
  tensor.shape[axis + 1] /= runs;
  tensor.strides[axis] = tensor.strides[axis + 1] * tensor.shape[axis + 1];
  return tensor;
}

std::optional<Shape> in_proportion(std::int64_t length, const Shape& proportions) {
  std::int64_t unit = 0;
  for (const std::int64_t each : proportions) unit = std::gcd(unit, each);
  std::int64_t total = 0;
  for (const std::int64_t each : proportions) {
    if (__builtin_add_overflow(total, each / unit, &total)) return std::nullopt;
  }
  if (total == 0 || length % total != 0) return std::nullopt;
  Shape lengths = proportions;
  for (std::int64_t& each : lengths) each = each / unit * (length / total);
  return lengths;
}

std::vector<Tensor> slices_along(const Tensor& tensor, std::size_t axis, const Shape& lengths) {
  std::vector<Tensor> slices;
  slices.reserve(lengths.size());
  std::int64_t start = 0;
  for (const std::int64_t length : lengths) {
    slices.push_back(slice_along(tensor, axis, start, length));
    start += length;
  }
  return slices;
}

}  // namespace ckpt

#include "sources/views.h"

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

}  // namespace ckpt

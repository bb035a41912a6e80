#pragma once

#include <cstdint>
#include <string>

#include "ckpt/tensor.h"
#include "model/dtype.h"

namespace ckpt {

/// Throws on a negative dimension, or a rank or size beyond the limits.
std::uint64_t element_count(const Shape& shape);
std::uint64_t byte_size(DType dtype, const Shape& shape);

inline std::uint64_t byte_size(const Tensor& tensor) {
  return byte_size(tensor.dtype, tensor.shape);
}

Shape c_strides(const Shape& shape);
Shape fortran_strides(const Shape& shape);
bool is_contiguous(const Tensor& tensor);

/// Storage elements from the view's first to its last.
std::uint64_t spanned_elements(const Tensor& tensor);

/// Throws unless the view lies inside its storage.
void check_view(const Tensor& tensor);

/// The same elements with the last two axes swapped.
Tensor transposed(Tensor tensor);

/// The index of the element at `position` in C order.
Shape unravel(std::uint64_t position, const Shape& shape);

/// Equal for tied tensors, and for no others while both live.
std::string view_key(const Tensor& tensor);

/// "float32 [3, 4]"
std::string describe(DType dtype, const Shape& shape);

/// Throws a "truncated" error unless the range lies inside the source.
void check_range(const Source& source, std::uint64_t offset, std::uint64_t size);
std::string read_string(const Source& source, std::uint64_t offset, std::uint64_t size);

}  // namespace ckpt

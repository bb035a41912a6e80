#include "model/tensor.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/limits.h"
#include "base/text.h"

namespace ckpt {

std::uint64_t element_count(const Shape& shape) {
  if (shape.size() > limits::kRank) {
    fail(ErrorKind::limit, "a tensor has {} dimensions; the limit is {}", shape.size(),
         limits::kRank);
  }
  std::uint64_t count = 1;
  bool empty = false;
  for (const std::int64_t dimension : shape) {
    if (dimension < 0) fail_damaged("the shape {} has a negative dimension", format_shape(shape));
    if (dimension == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(count, static_cast<std::uint64_t>(dimension), &count) ||
               count > limits::kTensorBytes) {
      fail_damaged("the shape {} is impossibly large", format_shape(shape));
    }
  }
  return empty ? 0 : count;
}

std::uint64_t byte_size(DType dtype, const Shape& shape) {
  return divide_up(element_count(shape) * bit_width(dtype), 8);
}

Shape c_strides(const Shape& shape) {
  element_count(shape);
  Shape strides(shape.size());
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
  return strides;
}

Shape fortran_strides(const Shape& shape) {
  const Shape reversed = c_strides(Shape(shape.rbegin(), shape.rend()));
  return {reversed.rbegin(), reversed.rend()};
}

bool is_contiguous(const Tensor& tensor) {
  if (element_count(tensor.shape) == 0) return true;
  std::int64_t expected = 1;
  for (std::size_t axis = tensor.shape.size(); axis-- > 0;) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != expected) return false;
    expected *= tensor.shape[axis];
  }
  return true;
}

std::uint64_t spanned_elements(const Tensor& tensor) {
  if (element_count(tensor.shape) == 0) return 0;
  std::uint64_t span = 1;
  for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    std::uint64_t reach = 0;
    if (__builtin_mul_overflow(tensor.shape[axis] - 1, tensor.strides[axis], &reach) ||
        reach > limits::kTensorBytes) {
      fail_damaged("the strides {} are negative or impossibly large", format_shape(tensor.strides));
    }
    span += reach;
  }
  return span;
}

void check_view(const Tensor& tensor) {
  if (tensor.strides.size() != tensor.shape.size()) {
    fail_damaged("the shape {} does not go with the strides {}", format_shape(tensor.shape),
                 format_shape(tensor.strides));
  }
  if (static_cast<std::uint64_t>(tensor.offset) > limits::kTensorBytes) {
    fail_damaged("the storage offset {} is impossible", tensor.offset);
  }
  if (!tensor.storage) fail_usage("a tensor has no storage");
  const std::uint64_t span = spanned_elements(tensor);
  if (span == 0) return;
  const unsigned bits = bit_width(tensor.dtype);
  if (bits < 8 && (!is_contiguous(tensor) || tensor.offset != 0)) {
    fail_unsupported("views of packed {} data are not supported", to_string(tensor.dtype));
  }
  const std::uint64_t needed =
      divide_up((static_cast<std::uint64_t>(tensor.offset) + span) * bits, 8);
  if (needed > tensor.storage->size()) {
    fail_damaged("a {} tensor needs {} bytes of a storage that has {}",
                 describe(tensor.dtype, tensor.shape), needed, tensor.storage->size());
  }
}

Tensor make_tensor(DType dtype, Shape shape, SourcePtr storage) {
  Shape strides = c_strides(shape);
  Tensor tensor{dtype, std::move(shape), std::move(strides), 0, std::move(storage)};
  check_view(tensor);
  return tensor;
}

Tensor transposed(Tensor tensor) {
  const std::size_t last = tensor.shape.size() - 1;
  std::swap(tensor.shape[last - 1], tensor.shape[last]);
  std::swap(tensor.strides[last - 1], tensor.strides[last]);
  return tensor;
}

Shape unravel(std::uint64_t position, const Shape& shape) {
  Shape index(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    const auto extent = static_cast<std::uint64_t>(shape[axis]);
    index[axis] = static_cast<std::int64_t>(position % extent);
    position /= extent;
  }
  return index;
}

std::string view_key(const Tensor& tensor) {
  std::string key;
  key.reserve(sizeof(std::int64_t) * (3 + 2 * tensor.shape.size()));
  append_number(key, reinterpret_cast<std::uintptr_t>(tensor.storage.get()));
  append_number(key, tensor.dtype);
  append_number(key, tensor.offset);
  for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    append_number(key, tensor.shape[axis]);
    append_number(key, tensor.shape[axis] == 1 ? 0 : tensor.strides[axis]);
  }
  return key;
}

std::string describe(DType dtype, const Shape& shape) {
  return fmt::format("{} {}", to_string(dtype), format_shape(shape));
}

void check_range(const Source& source, std::uint64_t offset, std::uint64_t size) {
  if (offset > source.size() || size > source.size() - offset) {
    fail_truncated("{} bytes are needed at byte {}, but the data ends at byte {}", size, offset,
                   source.size());
  }
}

std::string read_string(const Source& source, std::uint64_t offset, std::uint64_t size) {
  check_range(source, offset, size);
  if (size > limits::kValueBytes) {
    fail(ErrorKind::limit, "a value of {} is over the limit of {}", format_size(size),
         format_size(limits::kValueBytes));
  }
  std::string bytes(size, '\0');
  if (size > 0) source.read(offset, writable_bytes(bytes));
  return bytes;
}

}  // namespace ckpt

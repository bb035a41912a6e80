#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "ckpt/dtype.h"

namespace ckpt {

/// Bytes that are fetched on demand.
class Source {
 public:
  virtual ~Source() = default;
  virtual std::uint64_t size() const = 0;
  /// Fills `out` with the bytes from `offset` on, or throws `Error`. The range lies within
  /// `size()`, at any alignment. Several threads may call this at once.
  virtual void read(std::uint64_t offset, std::span<std::byte> out) const = 0;
};

using SourcePtr = std::shared_ptr<const Source>;
using Shape = std::vector<std::int64_t>;

/// A view of a storage of little-endian elements. Element `i` is the storage's element
/// `offset + sum(i[d] * strides[d])`.
struct Tensor {
  DType dtype = DType::float32;
  Shape shape;
  Shape strides;
  std::int64_t offset = 0;
  SourcePtr storage;
};

/// A tensor over `storage` in C order. Throws if the storage is too small.
Tensor make_tensor(DType dtype, Shape shape, SourcePtr storage);

/// The tensor's elements in C order, read lazily.
SourcePtr dense_bytes(const Tensor& tensor);

}  // namespace ckpt

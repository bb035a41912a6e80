#pragma once

#include <string>

#include "ckpt/tensor.h"

// Lazy views that change each element on its own.
namespace ckpt {

/// Big-endian elements as little-endian ones.
SourcePtr byte_swapped(SourcePtr storage, DType dtype);

/// The values that torch's lazy `conj` and `neg` bits stand for.
SourcePtr with_signs_applied(SourcePtr storage, DType dtype, bool conjugate, bool negate);

struct CastOptions {
  std::string name;  ///< For the error about an overflow.
  bool allow_overflow = false;
};

/// The tensor in another dtype. Reading it throws on a value that does not fit, unless allowed.
Tensor cast_tensor(const Tensor& tensor, DType to, CastOptions options);

}  // namespace ckpt

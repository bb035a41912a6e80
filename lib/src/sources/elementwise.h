#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "ckpt/tensor.h"

// Lazy views that change each element on its own.
namespace ckpt {

/// Big-endian elements as little-endian ones.
SourcePtr byte_swapped(SourcePtr storage, DType dtype);

/// The values that torch's lazy `conj` and `neg` bits stand for.
SourcePtr with_signs_applied(SourcePtr storage, DType dtype, bool conjugate, bool negate);

/// The same bools. Reading throws, naming `name`, on a byte that is neither 0 nor 1.
Tensor checked_bools(const Tensor& tensor, std::string name);

struct CastOptions {
  std::string name;  ///< For the error about an overflow.
  bool allow_overflow = false;
  bool watched = false;  ///< For `cast_outcome`.
};

/// The tensor in another dtype. Reading it throws on a value that does not fit, unless allowed.
Tensor cast_tensor(const Tensor& tensor, DType to, CastOptions options);

/// What a cast has made of the elements read so far. Of two parts, the greater holds for both.
enum class CastOutcome : std::uint8_t {
  zeros,   ///< They were all zero before.
  zeroed,  ///< They are all zero now.
  nonzero,
};

/// Unset unless the tensor comes of a watched cast.
std::optional<CastOutcome> cast_outcome(const Tensor& tensor);

}  // namespace ckpt

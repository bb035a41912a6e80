#pragma once

#include <cstddef>

#include "ckpt/dtype.h"

namespace ckpt {

/// Any two real types, or two complex ones.
bool can_cast(DType from, DType to);

/// Converts `count` elements, at any alignment, as torch does. Returns false if one does not fit;
/// that one becomes what torch makes of it, or the nearest integer if it was a float.
bool cast_elements(DType from, const std::byte* in, DType to, std::byte* out, std::size_t count);

/// Real elements as doubles.
void widen_to_double(DType from, const std::byte* in, double* out, std::size_t count);

}  // namespace ckpt

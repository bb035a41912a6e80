#pragma once

#include <cstddef>
#include <cstdint>

namespace ckpt {

/// Consecutive values that share a zero point and a scale.
struct ScaleRuns {
  const double* scales = nullptr;
  const float* zeros = nullptr;  ///< Null: they are all zero.
  std::uint64_t length = 1;
  std::uint64_t skipped = 0;  ///< How much of the first run lies before the values.
};

/// Replaces `count` floats, at any alignment, by (value - zero) * scale, rounded once. Returns
/// false if a finite product is too large for a float; that one becomes an infinity.
bool apply_scales(std::byte* values, std::size_t count, const ScaleRuns& runs);

}  // namespace ckpt

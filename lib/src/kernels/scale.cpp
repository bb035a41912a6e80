#include "kernels/scale.h"

#include <algorithm>
#include <cmath>

#include "base/bytes.h"
#include "kernels/dispatch.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/scale.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

// Plain loops, which the compiler vectorises once for each instruction set.
HWY_BEFORE_NAMESPACE();
namespace ckpt::HWY_NAMESPACE {
namespace {

// The product of two floats is exact as a double, so this gives the bits of a product of floats,
// and those that torch gets from its scales of double precision too. Returns 1 on an overflow.
template <class Scale>
HWY_INLINE unsigned scale_one(std::byte* value, float zero, Scale scale) {
  const float centred = load<float>(value) - zero;
  const auto product = static_cast<float>(static_cast<Scale>(centred) * scale);
  store(value, product);
  const bool was_finite = std::abs(centred) < HUGE_VALF;
  const bool has_finite_scale = std::abs(static_cast<float>(scale)) < HUGE_VALF;
  return (std::abs(product) == HUGE_VALF ? 1U : 0U) & (was_finite ? 1U : 0U) &
         (has_finite_scale ? 1U : 0U);
}

template <class Scale>
HWY_INLINE unsigned scale_run(std::byte* values, std::size_t count, float zero, Scale scale) {
  unsigned overflowed = 0;
  for (std::size_t i = 0; i < count; ++i)
    overflowed |= scale_one(values + i * sizeof(float), zero, scale);
  return overflowed;
}

unsigned scale_each(std::byte* HWY_RESTRICT values, std::size_t count,
                    const double* HWY_RESTRICT scales, const float* HWY_RESTRICT zeros) {
  unsigned overflowed = 0;
  for (std::size_t i = 0; i < count; ++i)
    overflowed |= scale_one(values + i * sizeof(float), zeros != nullptr ? zeros[i] : 0, scales[i]);
  return overflowed;
}

}  // namespace

bool scale_runs(std::byte* values, std::size_t count, const ScaleRuns& runs) {
  if (runs.length == 1) return scale_each(values, count, runs.scales, runs.zeros) == 0;
  unsigned overflowed = 0;
  std::uint64_t length = runs.length - runs.skipped;
  for (std::size_t run = 0; count > 0; ++run) {
    const std::size_t size = std::min<std::uint64_t>(length, count);
    const float zero = runs.zeros != nullptr ? runs.zeros[run] : 0;
    const double scale = runs.scales[run];
    // Most scales are floats, of which a vector holds twice as many.
    const auto narrow = static_cast<float>(scale);
    overflowed |= narrow == scale ? scale_run(values, size, zero, narrow)
                                  : scale_run(values, size, zero, scale);
    values += size * sizeof(float);
    count -= size;
    length = runs.length;
  }
  return overflowed == 0;
}

}  // namespace ckpt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ckpt {

bool apply_scales(std::byte* values, std::size_t count, const ScaleRuns& runs) {
  return CKPT_DISPATCH(scale_runs)(values, count, runs);
}

}  // namespace ckpt
#endif

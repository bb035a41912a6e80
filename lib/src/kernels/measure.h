#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>

#include "ckpt/dtype.h"
#include "kernels/histogram.h"

// Loops over the elements of a numeric type, at any alignment.
namespace ckpt {

/// Of the finite values; of magnitudes for complex types.
struct Moments {
  std::uint64_t count = 0;
  std::uint64_t nans = 0;
  std::uint64_t infinities = 0;
  double min = HUGE_VAL;
  double max = -HUGE_VAL;
  double mean = 0;
  double squared_deviations = 0;

  void merge(const Moments& other);
};

/// The finite values also go into `histogram`, unless that is null.
Moments measure(DType dtype, std::span<const std::byte> data, Histogram* histogram = nullptr);

/// Quick tests, for when the counts are not needed.
bool all_finite(DType dtype, std::span<const std::byte> data);
/// Minus zero is zero.
bool all_zero(DType dtype, std::span<const std::byte> data);

}  // namespace ckpt

#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>

#include "ckpt/dtype.h"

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

Moments measure(DType dtype, std::span<const std::byte> data);

constexpr std::size_t kHistogramBins = 16;
using Histogram = std::array<std::uint64_t, kHistogramBins>;

/// Counts the finite values, which all lie from `min` to `max`, into equal bins.
Histogram count_into_bins(DType dtype, std::span<const std::byte> data, double min, double max);

/// Quick tests, for when the counts are not needed.
bool all_finite(DType dtype, std::span<const std::byte> data);
/// Minus zero is zero.
bool all_zero(DType dtype, std::span<const std::byte> data);

}  // namespace ckpt

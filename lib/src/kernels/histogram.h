#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

namespace ckpt {

/// Counts values in one pass, without knowing their range beforehand. Bins are the narrowest power
/// of two wide that lets 16 of them span the range, and lie at multiples of that width. So a wider
/// range only joins neighbours, and the counts stay exact.
class Histogram {
 public:
  static constexpr std::size_t kBins = 16;

  /// The values are finite, and `min` and `max` are among them. As many bytes again lie at
  /// `upcoming`, and the second half of those is prefetched.
  void add(std::span<const float> values, double min, double max, const std::byte* upcoming);
  void add(std::span<const double> values, double min, double max, const std::byte* upcoming);
  void merge(Histogram other);

  /// Where the first bin starts.
  double start() const;
  double bin_width() const { return std::ldexp(1.0, exponent_); }
  /// From the bin of the least value to that of the greatest.
  std::vector<std::uint64_t> counts() const;

 private:
  using Ring = std::array<std::uint64_t, kBins>;

  void widen(double min, double max);
  std::int64_t first_bin(int exponent) const;
  std::int64_t last_bin(int exponent) const;

  double min_ = HUGE_VAL;
  double max_ = -HUGE_VAL;
  int exponent_ = 0;
  Ring ring_ = {};  // Bin `floor(value / width)` is at that number modulo 16.
};

}  // namespace ckpt

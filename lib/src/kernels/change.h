#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/difference.h"

namespace ckpt {

/// Sums over the elements of two tensors. A long double holds the square of any double.
struct ChangeSums {
  long double before = 0;  ///< The squares of the finite values.
  long double after = 0;
  long double product = 0;     ///< Where both are finite.
  long double difference = 0;  ///< The squares, likewise.
  /// 0, unless a mismatch has a value that is not finite. Then it is what `relative` becomes.
  double unbounded = 0;
  double max_abs = 0;  ///< As in `Difference`.
  std::uint64_t mismatched = 0;
  std::uint64_t non_finite_before = 0;
  std::uint64_t non_finite_after = 0;
  bool bytes_differ = false;  ///< Those that the elements were decoded from, if they were.

  ChangeSums& operator+=(const ChangeSums& other);
  double distance() const;
  double relative() const;
  double cosine() const;
};

/// For any two numeric dtypes. Elements of one dtype agree when their bits do, and others when
/// their values do. The result does not depend on how a run is cut at multiples of 2,048 elements.
void add_change(ElementRun before, ElementRun after, std::size_t count, ChangeSums& sums);

/// For elements of 1, 2, 4 or 8 bytes: how many differ in their bits.
std::uint64_t count_mismatches(std::size_t width, const std::byte* before, const std::byte* after,
                               std::size_t count);

}  // namespace ckpt

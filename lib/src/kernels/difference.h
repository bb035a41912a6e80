#pragma once

#include <cstddef>
#include <cstdint>

#include "ckpt/dtype.h"

namespace ckpt {

/// Where two runs of elements disagree. Positions count elements.
struct Difference {
  std::uint64_t mismatched = 0;
  std::uint64_t first = 0;
  std::uint64_t worst = 0;
  /// Among the mismatches. NaN, which is worse than any number, if one of them involves a NaN.
  double max_abs = 0;

  /// Adds the difference of a later run, which starts at `position`.
  void merge(const Difference& later, std::uint64_t position);
};

struct ElementRun {
  DType dtype;
  const std::byte* data;
};

/// Elements of one dtype agree when their bits do.
Difference compare_bits(ElementRun expected, ElementRun actual, std::size_t count);

/// Floating (or complex) elements of any two dtypes agree when
/// |actual - expected| <= absolute + relative * |expected|. NaN agrees only with NaN, and an
/// infinity only with itself.
Difference compare_within(ElementRun expected, ElementRun actual, std::size_t count,
                          double absolute, double relative);

}  // namespace ckpt

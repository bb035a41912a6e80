#pragma once

#include <optional>
#include <vector>

#include "sources/elementwise.h"

namespace ckpt {

struct Term {
  Tensor tensor;
  double weight = 1;
};

/// The sum of weight × tensor in the order given, plus `constant`. It is taken in float64, and then
/// rounded to `dtype` as a cast rounds, or to the nearest integer. The terms are numeric and have
/// one shape. If `dtype` is complex, so are they, and there is no constant.
Tensor weighted_sum(const std::vector<Term>& terms, std::optional<double> constant, DType dtype,
                    CastOptions options);

}  // namespace ckpt

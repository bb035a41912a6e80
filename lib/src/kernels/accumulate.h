#pragma once

#include <cstddef>
#include <span>

#include "ckpt/dtype.h"

// Sums that round each product and each addition, so that every processor gives NumPy's bits.
namespace ckpt {

/// Adds `weight` times each float32 or float64 element to its sum, or with `is_first` stores that.
void add_weighted(DType dtype, const std::byte* elements, double weight, bool is_first,
                  std::span<double> sums);

/// Adds a term to each float32 element. Returns false if one was finite and no longer is.
bool add_floats(std::byte* elements, std::span<const float> terms);

}  // namespace ckpt

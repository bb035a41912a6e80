#pragma once

#include "ckpt/tensor.h"

namespace ckpt {

/// The tensor with `count` positions along `axis`, each of which holds the mean along that axis.
/// The mean is taken in float64, when it is first read. The tensor is real and not empty.
Tensor repeated_mean(const Tensor& tensor, std::size_t axis, std::int64_t count);

}  // namespace ckpt

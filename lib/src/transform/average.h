#pragma once

#include <vector>

#include "ckpt/transform.h"

namespace ckpt {

/// The last of `sources`, with each floating-point tensor replaced by the lazy sum of weight ×
/// tensor over all of them. There is one weight for each. Other tensors are read here, to warn if
/// they differ. The result has only the warnings that this gives.
Checkpoint average_checkpoints(std::vector<Checkpoint> sources, const std::vector<double>& weights,
                               bool allow_overflow);

}  // namespace ckpt

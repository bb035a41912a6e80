#pragma once

#include <string>
#include <vector>

#include "ckpt/tensor.h"

namespace ckpt {

bool can_sum(DType dtype);

/// The elements of `parts` added up in their order, and rounded to `dtype` after each addition, as
/// `a + b + c` is in the frameworks. Reading throws, naming `name`, if a sum overflows.
SourcePtr summed(DType dtype, std::vector<SourcePtr> parts, std::string name);

}  // namespace ckpt

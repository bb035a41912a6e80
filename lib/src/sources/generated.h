#pragma once

#include <cstdint>
#include <string_view>

#include "ckpt/tensor.h"

namespace ckpt {

/// Finite values that depend on `seed`, `name` and their position alone.
Tensor random_tensor(DType dtype, Shape shape, std::uint64_t seed, std::string_view name);

Tensor zeros_tensor(DType dtype, Shape shape);
Tensor ones_tensor(DType dtype, Shape shape);

}  // namespace ckpt

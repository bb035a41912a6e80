#pragma once

#include <cstddef>
#include <functional>
#include <span>

#include "ckpt/runtime.h"

namespace ckpt {

/// Throws if it is a terminal. `runtime` must outlive the result.
std::function<void(std::span<const std::byte>)> standard_output_sink(const Runtime& runtime);

}  // namespace ckpt

#pragma once

#include <cstddef>
#include <cstdint>

#include "ckpt/dtype.h"

namespace ckpt {

/// Elements `first` onwards of the endless sequence that `key` picks. Each depends on its position
/// alone. Floating values are uniform from -1 to 1, and integers over their whole range.
void fill_random(DType dtype, std::uint64_t key, std::uint64_t first, std::size_t count,
                 std::byte* out);

}  // namespace ckpt

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace ckpt {

/// One axis of a box of elements. Strides count elements.
struct Axis {
  std::uint64_t extent = 1;
  std::uint64_t in_stride = 0;
  std::uint64_t out_stride = 0;
};

/// Copies a box between two layouts, in tiles where that is a transposition.
void copy_strided(const std::byte* in, std::byte* out, std::span<const Axis> axes,
                  std::size_t item_size);

}  // namespace ckpt

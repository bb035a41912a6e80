#pragma once

#include <array>
#include <cstdint>

#include "ckpt/tensor.h"

// Fields of 1 to 8 bits, counted from the low bits up, as float32.
namespace ckpt {

struct PackedFields {
  unsigned bits = 4;
  float lowest = 0;  ///< What a field of 0 stands for. The others count up from there.
  /// If set, the float32 that each field stands for instead.
  SourcePtr table = nullptr;
  /// Of each eight elements, the fields that hold them.
  std::array<std::uint8_t, 8> order = {0, 1, 2, 3, 4, 5, 6, 7};
};

/// Fields along the last axis of `shape`. Each row has an equal share of `bytes`, which must be
/// enough for it.
Tensor unpack_rows(SourcePtr bytes, const Shape& shape, PackedFields fields);

/// Fields along the axis before the last, which has `rows` of them. `words` have 32 bits, and must
/// be enough for that.
Tensor unpack_columns(const Tensor& words, std::int64_t rows, unsigned bits, float lowest);

}  // namespace ckpt

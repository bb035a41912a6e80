#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "ckpt/tensor.h"

namespace ckpt {

/// Elements seen as a stack of matrices, each cut into blocks. The last blocks may be short.
struct BlockGrid {
  std::uint64_t rows = 1;
  std::uint64_t columns = 1;
  std::uint64_t block_rows = 1;
  std::uint64_t block_columns = 1;
};

/// Runs of `length` elements, over and over after `period` elements.
inline BlockGrid runs_of(std::uint64_t length, std::uint64_t period) {
  return {1, period, 1, length};
}

struct Scaling {
  BlockGrid grid;
  /// One for each block, in C order. Those of one matrix serve all the matrices.
  Tensor scales;
  std::optional<Tensor> zeros = {};  ///< As many as there are scales.
  bool divides = false;              ///< By the scale, instead of multiplying.
};

/// (value - zero) * scale, as float32. Unless overflow is allowed, reading throws an error that
/// names `name` on a product that float32 cannot hold.
Tensor scaled(const Tensor& values, const Scaling& scaling, std::string name, bool allow_overflow);

}  // namespace ckpt

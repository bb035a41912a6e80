#pragma once

#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "ckpt/verify.h"
#include "kernels/difference.h"
#include "sources/quantized/block_types.h"

namespace ckpt {

/// Two tensors of one shape, whose dtypes are the same or both floating.
struct TensorPair {
  std::string name;
  Tensor expected;
  Tensor actual;
};

struct PairOutcome {
  Difference difference;
  std::string damage;

  static auto fields(auto& self) { return std::tie(self.difference, self.damage); }
};

/// Reads both sides of every pair.
std::vector<PairOutcome> compare_data(const std::vector<TensorPair>& pairs,
                                      std::optional<Tolerance> tolerance, const Runtime& runtime);

Finding value_finding(const TensorPair& pair, const Difference& difference);
/// For blocks that were compared as bytes.
Finding block_finding(const TensorPair& pair, const BlockType& type, const Difference& difference);

}  // namespace ckpt

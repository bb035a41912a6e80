#pragma once

#include <tuple>

#include "distributed/placement.h"

namespace ckpt {

/// A tensor that is split or partial, as one rank has it.
struct PartSummary {
  std::string name;
  Spread spread;
  DType dtype = DType::float32;
  Shape shape;
  std::size_t tie = 0;  ///< The first of the rank's parts that is the same view.

  static auto fields(auto& self) {
    return std::tie(self.name, self.spread, self.dtype, self.shape, self.tie);
  }
};

struct ReplicaSummary {
  std::string name;
  std::string type;    ///< "float32 [3, 4]"; empty for a plain value.
  std::string digest;  ///< Of its data, or its text if that is short.

  static auto fields(auto& self) { return std::tie(self.name, self.type, self.digest); }
};

/// All that a merge needs to know of a rank, apart from the data of its parts.
struct RankSummary {
  std::vector<PartSummary> parts;
  std::vector<ReplicaSummary> replicas;

  static auto fields(auto& self) { return std::tie(self.parts, self.replicas); }
};

struct RankShare {
  RankSummary summary;
  std::vector<TensorNode> parts;            ///< One for each of the summary's.
  std::vector<std::size_t> positions = {};  ///< Of each part among the tensors of a local rank.
};

/// Reads the replicas, to digest them.
RankShare summarize_rank(const Contents& contents, const Placement& placement,
                         const Runtime& runtime, std::vector<Warning>& warnings);

}  // namespace ckpt

#pragma once

#include <string_view>

#include "base/limits.h"
#include "engine/output_plan.h"
#include "model/graph.h"

namespace ckpt {

struct FlaxStyle {
  /// The root is a flat dict whose keys are paths, which are to be split at their dots.
  bool nests_names = false;
  std::uint64_t chunk_bytes = kGiB;
};

/// What the value is, if Flax could not load it back; empty otherwise.
std::string_view flax_leaf_problem(const Graph& graph, Value leaf);

/// The bytes that Flax's `to_bytes` gives.
PlannedBytes write_flax_tree(const Graph& graph, Value root, FlaxStyle style);

}  // namespace ckpt

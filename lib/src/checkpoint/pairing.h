#pragma once

#include <functional>
#include <string>
#include <vector>

#include "model/facts/traits.h"

namespace ckpt {

struct PairVisitors {
  /// The second fact has only its value or text.
  std::function<void(const std::string& name, const Fact& first, const Fact& second)> both;
  FactVisitor only_first;
  FactVisitor only_second;
};

/// Matches the facts of two checkpoints by name: those of the first in their order, and then what
/// is left of the second. What only one side has a place for is not visited, but warned of.
void pair_facts(const Contents& first, const Contents& second, const PairVisitors& visit,
                std::vector<Warning>& warnings);

}  // namespace ckpt

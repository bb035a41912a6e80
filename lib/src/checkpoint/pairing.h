#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "model/facts/traits.h"

namespace ckpt {

/// A selection of tensors has put its keys aside, and the file that was written from it has them.
std::optional<Contents> with_keys_back(const Contents& own, const Contents& other);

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

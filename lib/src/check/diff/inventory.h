#pragma once

#include <deque>
#include <string>
#include <vector>

#include "check/diff/measuring.h"
#include "ckpt/diff.h"
#include "model/facts/traits.h"

namespace ckpt::diffs {

/// What is known of a tensor's row besides what the report shows.
struct RowState {
  const TensorNode* before = nullptr;
  const TensorNode* after = nullptr;
  Trait trait = Trait::none;  ///< No listing has a trait, so one is reported only if it differs.
  bool dropped = false;
  ChangeSums sums = {};
  Digest details = {};  ///< Of the plain values that describe it, if only one side has it.
};

/// A tensor that describes the one in `row`, where only one side has that.
struct LoneDetail {
  std::size_t row;
  NamedNode tensor;
};

/// How two checkpoints differ, as far as that is known before any data is read. It points into
/// their graphs.
struct Inventory {
  std::vector<commands::TensorChange> rows;
  std::vector<RowState> states;  ///< One for each row.
  std::deque<commands::ValueChange> values;
  std::vector<NodePair> pairs;         ///< To be read: the rows' tensors, and those in details.
  std::vector<std::size_t> pair_rows;  ///< One for each pair.
  std::vector<LoneDetail> lone_details;
  Decodings decodings;
  bool is_empty = true;  ///< Neither side has anything to compare.
};

Inventory take_inventory(const Contents& before, const Contents& after,
                         std::vector<Warning>& warnings);

}  // namespace ckpt::diffs

#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "check/diff/blocks.h"
#include "ckpt/runtime.h"
#include "kernels/change.h"
#include "model/facts/digest.h"
#include "model/tensor_node.h"

// The passes over the data. Damage is thrown, and no result depends on the number of threads.
namespace ckpt::diffs {

/// Whether its elements are the numbers that it stands for.
bool holds_numbers(const TensorNode& tensor);
bool holds_inexact(const TensorNode& tensor);

/// Whether the two can be compared element by element.
bool are_comparable(const TensorNode& before, const TensorNode& after);

struct NodePair {
  std::string name;
  const TensorNode* before;
  const TensorNode* after;
  std::shared_ptr<const StoredBlocks> blocks = {};  ///< If set, read in place of the nodes.
};

/// Each pair is comparable. Unless both hold numbers, only `mismatched` is set. Pairs that are tied
/// on both sides are read once.
std::vector<ChangeSums> measure_changes(std::span<const NodePair> pairs, const Runtime& runtime);

struct NamedNode {
  std::string name;
  const TensorNode* node;
  bool needs_sums = true;
};

struct Survey {
  ChangeSums sums;       ///< Against itself, if it holds numbers and needs them.
  Digest digest;         ///< Of its bytes, if that was asked for.
  bool constant = true;  ///< All its elements are the same. Likewise.
};

/// Each tensor has a storage.
std::vector<Survey> survey_tensors(std::span<const NamedNode> tensors, bool digests,
                                   const Runtime& runtime);

}  // namespace ckpt::diffs

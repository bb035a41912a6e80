#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "transform/porting/layers.h"

namespace ckpt {

struct TransposeDecision {
  std::optional<bool> transpose;  ///< Unset if the evidence leaves it open.
  std::string reason;
};

/// Tells Linear weights, which Paddle and torch store transposed to each other, from other 2-D
/// tensors. No file records layer types, so it goes by what there is, strongest first: the
/// reference's shapes, Paddle's internal names, and a bias beside the weight.
class LinearEvidence {
 public:
  LinearEvidence(const Contents& contents, const std::vector<Named>& tensors,
                 const Transforms& options);

  /// For a 2-D tensor.
  TransposeDecision judge(const Named& tensor) const;

 private:
  const TensorNode* bias_of(std::string_view name) const;
  std::int64_t outputs(const Shape& weight) const { return weight[to_paddle_ ? 0 : 1]; }
  bool contradicts_bias(std::string_view name, const Shape& weight) const;
  bool belies_internal_name(const std::string& name, const TensorNode& tensor) const;
  std::optional<TransposeDecision> judge_by_reference(const std::string& name,
                                                      const Shape& shape) const;
  TransposeDecision unless_belied(TransposeDecision by_internal_name, const std::string& name,
                                  const Shape& shape) const;
  TransposeDecision judge_by_bias(std::string_view name, const Shape& weight) const;

  const Graph& graph_;
  bool to_paddle_;
  TensorsByName own_;
  TensorsByName reference_;
  std::string contrary_weight_;  // One that is already the other way round, as GPT-2's are.
  std::string contrary_linear_;  // Likewise, although Paddle calls it a Linear.
};

}  // namespace ckpt

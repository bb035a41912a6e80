#pragma once

#include <optional>
#include <string>

#include "transform/porting/plan.h"

namespace ckpt {

/// Whether its name is one that torch's or Paddle's optimizers give to what they keep for a weight.
bool is_optimizer_state(const Fate& tensor);

/// Tells Linear weights, which Paddle and torch store transposed to each other, from other 2-D
/// tensors. No file records layer types, so it goes by what there is, strongest first: the
/// reference's shapes, Paddle's internal names, and a bias beside the weight.
class LinearEvidence {
 public:
  explicit LinearEvidence(const PortPlan& plan);

  /// For a 2-D tensor.
  TransposeDecision judge(const Fate& matrix) const;
  /// What speaks against transposing a square one, although it was so decided.
  Doubt doubt_about(const Fate& matrix) const;

 private:
  const std::string& paddles_name(const Fate& matrix) const {
    return plan_.to_paddle ? matrix.target : matrix.name;
  }
  const TensorNode* bias_of(const Fate& matrix) const;
  bool contradicts_bias(const Fate& matrix) const;
  bool belies_internal_name(const Fate& matrix) const;
  std::optional<TransposeDecision> judge_by_reference(const Fate& matrix) const;
  TransposeDecision unless_belied(TransposeDecision by_internal_name, const Fate& matrix) const;
  TransposeDecision judge_by_bias(const Fate& matrix) const;

  const PortPlan& plan_;
  std::string contrary_weight_;  // One that is already the other way round, as GPT-2's are.
  std::string contrary_linear_;  // Likewise, although Paddle calls it a Linear.
};

}  // namespace ckpt

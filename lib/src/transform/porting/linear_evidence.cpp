#include "transform/porting/linear_evidence.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "formats/common/annotations.h"
#include "model/glob.h"
#include "sources/views.h"

namespace ckpt {
namespace {

bool is_linear(std::string_view type) {
  return type == "linear" || type == "fc" || type.ends_with("_linear");
}

// As ERNIE's `word_embedding`, which its output layer shares.
bool is_called_embedding(std::string_view internal_name) {
  std::string stem = lowercase(internal_name.substr(0, internal_name.rfind(".w_")));
  stem.erase(stem.find_last_not_of("_0123456789") + 1);
  return stem.ends_with("embedding") || stem.ends_with("embeddings") || stem.ends_with("_emb") ||
         stem == "emb" || stem.ends_with("embedding_table");
}

std::optional<TransposeDecision> judge_by_internal_name(std::string_view name,
                                                        std::string_view whose) {
  const std::string_view type = layer_type(name);
  const auto decision = [&](bool transpose, std::string_view what) {
    return TransposeDecision{
        transpose, fmt::format("{} internal name {} is that of {}", whose, printable(name), what)};
  };
  if (is_linear(type)) return decision(true, "a Linear");
  if (is_called_embedding(name)) return decision(false, "an Embedding");
  if (type.ends_with("_cell")) return decision(false, "a recurrent cell");
  if (type.ends_with("_norm")) return decision(false, "a normalisation");
  return std::nullopt;
}

// A static graph's tensors are keyed by it. Empty if there is none.
std::string_view internal_name_of(const std::string& name, const TensorNode& tensor) {
  if (!tensor.internal_name.empty()) return tensor.internal_name;
  const bool internal = !layer_type(name).empty() || last_part(name).starts_with("w_0");
  return internal ? std::string_view(name) : std::string_view();
}

bool is_recurrent_weight(std::string_view field) {
  return field.starts_with("weight_ih") || field.starts_with("weight_hh") ||
         field.starts_with("weight_hr");
}

// An optimizer's moments have to be transposed along with their weight.
bool may_be_weight(std::string_view field) {
  for (const auto glob : {"*weight*", "w", "w_*", "lora_*", "kernel", "*exp_avg*", "*moment*",
                          "*velocity*", "square_avg", "sum"}) {
    if (glob_matches(glob, lowercase(field))) return true;
  }
  return false;
}

// A fresh `paddle.nn.Linear` has a bias of zeros, and square weights of up to sqrt(3 / n). That of
// `paddle.compat.nn` starts as torch's does, with both up to sqrt(1 / n).
bool starts_as_torchs_linear(const TensorNode& weight, const TensorNode* bias) {
  constexpr std::int64_t kFewestRows = 4;
  constexpr std::int64_t kMostRows = 16;
  const Shape& shape = weight.view.shape;
  if (!holds_floats(weight) || shape.size() != 2 || shape[0] < kFewestRows ||
      (bias != nullptr && is_all_zeros(*bias)))
    return false;
  const Tensor rows = slice_along(weight.view, 0, 0, std::min(shape[0], kMostRows));
  const double share = norms_of(rows).largest * std::sqrt(static_cast<double>(shape[0]));
  return share > 0.6 && share < 1.01;
}

}  // namespace

bool is_optimizer_state(const Fate& tensor) {
  const std::string_view field = tensor.field();
  for (const auto glob : {"*exp_avg*", "momentum_buffer", "square_avg", "?_?_*moment*_*",
                          "?_?_*velocity_*", "?_?_*_pow_acc_*"}) {
    if (glob_matches(glob, field)) return true;
  }
  // Torch numbers the weights, as in `state.0.step`.
  const std::string layer = tensor.layer();
  return tensor.node->has(kOptimizerState) ||
         ((field == "step" || field == "sum") && own_name_of(parent_layer(layer)) == "state" &&
          parse_integer(own_name_of(layer)));
}

LinearEvidence::LinearEvidence(const PortPlan& plan) : plan_(plan) {
  for (const Fate& fate : plan.fates) {
    if (fate.shape().size() != 2 || fate.is_dropped()) continue;
    if (contrary_weight_.empty() && contradicts_bias(fate)) contrary_weight_ = fate.name;
    if (contrary_linear_.empty() && belies_internal_name(fate)) contrary_linear_ = fate.name;
  }
}

const TensorNode* LinearEvidence::bias_of(const Fate& matrix) const {
  const std::string& name = paddles_name(matrix);
  const std::string_view field = last_part(name);
  const std::string layer = layer_of(name);
  if (field == "w_0") return plan_.own.find(layer + "b_0");
  // What weight_norm and spectral_norm leave of the weight.
  if (field == "weight_v" || field == "weight_orig") return plan_.own.find(layer + "bias");
  return field.ends_with("weight") ? plan_.own.find(without_suffix(name, "weight") + "bias")
                                   : nullptr;
}

// `paddle.compat.nn.Linear` has a Linear's internal name and torch's layout, and GPT-2's `Conv1D`
// has Paddle's layout in torch.
bool LinearEvidence::belies_internal_name(const Fate& matrix) const {
  const Shape& shape = matrix.shape();
  const TensorNode* reference = plan_.reference.find(matrix.target);
  const TensorNode* paddles = plan_.to_paddle ? reference : matrix.node;
  if (paddles == nullptr ||
      !is_linear(layer_type(internal_name_of(paddles_name(matrix), *paddles))))
    return false;
  return reference != nullptr ? shape[0] != shape[1] && reference->view.shape == shape
                              : contradicts_bias(matrix);
}

TransposeDecision LinearEvidence::unless_belied(TransposeDecision by_internal_name,
                                                const Fate& matrix) const {
  if (by_internal_name.transpose != true || contrary_linear_.empty()) return by_internal_name;
  if (matrix.shape()[0] != matrix.shape()[1] && bias_of(matrix) != nullptr)
    return judge_by_bias(matrix);
  return {std::nullopt, fmt::format("it is a Linear, but so is {}, which is already the other way "
                                    "round",
                                    quote(contrary_linear_))};
}

bool LinearEvidence::contradicts_bias(const Fate& matrix) const {
  const TensorNode* bias = bias_of(matrix);
  const Shape& weight = matrix.shape();
  return bias != nullptr && weight[0] != weight[1] &&
         bias->view.shape == Shape{weight[plan_.to_paddle ? 1 : 0]};
}

TransposeDecision LinearEvidence::judge_by_bias(const Fate& matrix) const {
  const TensorNode* bias = bias_of(matrix);
  const Shape& weight = matrix.shape();
  if (bias == nullptr) {
    return {std::nullopt, is_optimizer_state(matrix)
                              ? "it is an optimizer's state, whose name does not tell its layer"
                              : "it has no bias, so it could be an Embedding or a Linear"};
  }
  if (bias->view.shape == weight) return {false, "its bias has the same shape, as in a LayerNorm"};
  if (bias->view.shape != Shape{weight[plan_.to_paddle ? 0 : 1]}) {
    return {std::nullopt, fmt::format("its bias {} does not fit a Linear of this orientation",
                                      format_shape(bias->view.shape))};
  }
  if (weight[0] == weight[1] && !contrary_weight_.empty()) {
    return {std::nullopt, fmt::format("it is square, and {} is already the other way round",
                                      quote(contrary_weight_))};
  }
  return {true,
          fmt::format("it has a bias of {}, as a Linear does", format_shape(bias->view.shape))};
}

std::optional<TransposeDecision> LinearEvidence::judge_by_reference(const Fate& matrix) const {
  if (!plan_.has_reference()) return std::nullopt;
  const TensorNode* reference = plan_.reference.find(matrix.target);
  // The comparison with the reference will say so, and knows more of the cause.
  if (reference == nullptr) return TransposeDecision{false, "the reference does not have it"};
  const Shape& shape = matrix.shape();
  const Shape& wanted = reference->view.shape;
  const bool transposed = wanted == Shape{shape[1], shape[0]};
  if (wanted == Shape{shape[0] * shape[1]} || (wanted == shape) != transposed)
    return TransposeDecision{transposed,
                             fmt::format("the reference has the shape {}", format_shape(wanted))};
  auto decision =
      judge_by_internal_name(internal_name_of(matrix.target, *reference), "the reference's");
  return decision ? std::optional(unless_belied(std::move(*decision), matrix)) : std::nullopt;
}

TransposeDecision LinearEvidence::judge(const Fate& matrix) const {
  if (auto decision = judge_by_reference(matrix)) return *decision;
  if (auto decision = judge_by_internal_name(internal_name_of(matrix.name, *matrix.node), "its"))
    return unless_belied(std::move(*decision), matrix);
  const std::string_view field = last_part(paddles_name(matrix));
  if (is_recurrent_weight(field)) return {false, "recurrent weights lie the same way in both"};
  if (!may_be_weight(field)) return {false, "it is not named like a weight"};
  return judge_by_bias(matrix);
}

Doubt LinearEvidence::doubt_about(const Fate& matrix) const {
  if (!matrix.is_transposed() || matrix.shape()[0] != matrix.shape()[1]) return {};
  if (plan_.has_compat_attention) {
    return {"transposed, but the model uses paddle.compat.nn, whose Linear has torch's layout",
            Doubt::Settled::by_keeping};
  }
  const TensorNode* fresh = plan_.to_paddle ? plan_.reference.find(matrix.target) : nullptr;
  if (fresh == nullptr || layer_type(fresh->internal_name) != "linear" ||
      !starts_as_torchs_linear(*fresh, plan_.reference.find(layer_of(matrix.target) + "bias")))
    return {};
  return {
      "transposed, but the reference's values look like those of a fresh paddle.compat.nn.Linear, "
      "which has torch's layout",
      Doubt::Settled::by_keeping};
}

}  // namespace ckpt

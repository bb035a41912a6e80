#include "transform/porting/linear_evidence.h"

#include "base/error.h"
#include "base/text.h"
#include "model/glob.h"

namespace ckpt {
namespace {

// Paddle numbers each layer after its class: `linear_3.w_0`, and its optimizer's
// `linear_3.w_0_moment1_0`. Empty for a name that the model's author chose.
std::string_view layer_type(std::string_view internal_name) {
  const std::size_t field = internal_name.rfind(".w_");
  if (field == std::string_view::npos) return {};
  const std::string_view layer = last_part(internal_name.substr(0, field));
  const std::size_t number = layer.rfind('_');
  if (number == std::string_view::npos || !parse_integer(layer.substr(number + 1))) return {};
  return layer.substr(0, number);
}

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

}  // namespace

LinearEvidence::LinearEvidence(const Contents& contents, const std::vector<Named>& tensors,
                               const Transforms& options)
    : graph_(contents.graph),
      to_paddle_(options.preset == Preset::torch_to_paddle),
      own_(contents),
      reference_(options.like) {
  for (const Named& tensor : tensors) {
    const TensorNode& node = graph_.tensor(tensor.value);
    if (node.view.shape.size() != 2) continue;
    if (contrary_weight_.empty() && contradicts_bias(tensor.name, node.view.shape))
      contrary_weight_ = tensor.name;
    if (contrary_linear_.empty() && belies_internal_name(tensor.name, node))
      contrary_linear_ = tensor.name;
  }
}

const TensorNode* LinearEvidence::bias_of(std::string_view name) const {
  const std::string_view field = last_part(name);
  const std::string layer = layer_of(name);
  if (field == "w_0") return own_.find(layer + "b_0");
  // What weight_norm and spectral_norm leave of the weight.
  if (field == "weight_v" || field == "weight_orig") return own_.find(layer + "bias");
  return field.ends_with("weight") ? own_.find(without_suffix(name, "weight") + "bias") : nullptr;
}

// `paddle.compat.nn.Linear` has a Linear's internal name and torch's layout, and GPT-2's `Conv1D`
// has Paddle's layout in torch.
bool LinearEvidence::belies_internal_name(const std::string& name, const TensorNode& tensor) const {
  const Shape& shape = tensor.view.shape;
  const TensorNode* paddles = to_paddle_ ? reference_.find(name) : &tensor;
  if (paddles == nullptr || !is_linear(layer_type(internal_name_of(name, *paddles)))) return false;
  return reference_.has(name) ? shape[0] != shape[1] && reference_.shape_of(name) == shape
                              : contradicts_bias(name, shape);
}

TransposeDecision LinearEvidence::unless_belied(TransposeDecision by_internal_name,
                                                const std::string& name, const Shape& shape) const {
  if (by_internal_name.transpose != true || contrary_linear_.empty()) return by_internal_name;
  if (shape[0] != shape[1] && bias_of(name) != nullptr) return judge_by_bias(name, shape);
  return {std::nullopt, fmt::format("it is a Linear, but so is {}, which is already the other way "
                                    "round",
                                    quote(contrary_linear_))};
}

bool LinearEvidence::contradicts_bias(std::string_view name, const Shape& weight) const {
  const TensorNode* bias = bias_of(name);
  return bias != nullptr && weight[0] != weight[1] &&
         bias->view.shape == Shape{weight[to_paddle_ ? 1 : 0]};
}

TransposeDecision LinearEvidence::judge_by_bias(std::string_view name, const Shape& weight) const {
  const TensorNode* bias = bias_of(name);
  if (bias == nullptr)
    return {std::nullopt, "it has no bias, so it could be an Embedding or a Linear"};
  if (bias->view.shape == weight) return {false, "its bias has the same shape, as in a LayerNorm"};
  if (bias->view.shape != Shape{outputs(weight)}) {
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

std::optional<TransposeDecision> LinearEvidence::judge_by_reference(const std::string& name,
                                                                    const Shape& shape) const {
  const TensorNode* reference = reference_.find(name);
  if (reference == nullptr) return std::nullopt;
  const Shape& wanted = reference->view.shape;
  const bool transposed = wanted == Shape{shape[1], shape[0]};
  if (wanted == Shape{shape[0] * shape[1]} || (wanted == shape) != transposed)
    return TransposeDecision{transposed,
                             fmt::format("the reference has the shape {}", format_shape(wanted))};
  auto decision = judge_by_internal_name(internal_name_of(name, *reference), "the reference's");
  return decision ? std::optional(unless_belied(std::move(*decision), name, shape)) : std::nullopt;
}

TransposeDecision LinearEvidence::judge(const Named& tensor) const {
  const TensorNode& node = graph_.tensor(tensor.value);
  const Shape& shape = node.view.shape;
  if (!ported_projection(tensor.name, to_paddle_, own_, reference_).empty())
    return {true, "it is an LSTM's projection"};
  if (last_part(tensor.name) == "weight_g" && (shape[0] == 1 || shape[1] == 1))
    return {false, "it is the gain of a weight_norm"};
  if (auto decision = judge_by_reference(tensor.name, shape)) return *decision;
  if (auto decision = judge_by_internal_name(internal_name_of(tensor.name, node), "its"))
    return unless_belied(std::move(*decision), tensor.name, shape);
  if (is_recurrent_weight(last_part(tensor.name)))
    return {false, "recurrent weights lie the same way in both"};
  if (!may_be_weight(last_part(tensor.name))) return {false, "it is not named like a weight"};
  return judge_by_bias(tensor.name, shape);
}

}  // namespace ckpt

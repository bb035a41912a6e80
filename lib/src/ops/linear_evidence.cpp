#include "ops/linear_evidence.h"

#include "io/path.h"
#include "model/error.h"
#include "model/glob.h"
#include "model/text.h"

namespace ckpt {
namespace {

// Paddle numbers each layer after its class: `linear_3.w_0`, and its optimizer's
// `linear_3.w_0_moment1_0`.
std::optional<Verdict> judge_by_internal_name(std::string_view name, std::string_view whose) {
  const std::size_t field = name.rfind(".w_");
  if (field == std::string_view::npos) return std::nullopt;
  const std::string_view layer = last_part(name.substr(0, field));
  const std::size_t number = layer.rfind('_');
  if (number == std::string_view::npos || !parse_integer(layer.substr(number + 1)))
    return std::nullopt;
  const std::string_view type = layer.substr(0, number);
  const auto verdict = [&](bool transpose, std::string_view what) {
    return Verdict{transpose,
                   fmt::format("{} internal name {} is that of {}", whose, printable(name), what)};
  };
  if (type == "linear" || type == "fc" || type.ends_with("_linear"))
    return verdict(true, "a Linear");
  if (type.ends_with("embedding")) return verdict(false, "an Embedding");
  if (type.ends_with("_cell")) return verdict(false, "a recurrent cell");
  if (type.ends_with("_norm")) return verdict(false, "a normalisation");
  return std::nullopt;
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

std::string_view last_part(std::string_view name) {
  return name.substr(name.rfind('.') + 1);
}

LinearEvidence::LinearEvidence(const Contents& contents, const std::vector<Named>& tensors,
                               const Transforms& options)
    : graph_(contents.graph), to_paddle_(options.preset == Preset::torch_to_paddle) {
  for (const Named& tensor : tensors) own_.emplace(tensor.name, &graph_.tensor(tensor.value));
  if (options.like != nullptr) {
    const Contents& like = contents_of(*options.like);
    for (const Named& tensor : named_tensors(like.graph, like.root))
      reference_.emplace(tensor.name, &like.graph.tensor(tensor.value));
  }
  for (const Named& tensor : tensors) {
    const Shape& shape = graph_.tensor(tensor.value).view.shape;
    if (contrary_weight_.empty() && shape.size() == 2 && contradicts_bias(tensor.name, shape))
      contrary_weight_ = tensor.name;
  }
}

const TensorNode* LinearEvidence::bias_of(std::string_view name) const {
  const std::string_view field = last_part(name);
  if (!field.ends_with("weight") && field != "w_0") return nullptr;
  const auto found = own_.find(field == "w_0" ? without_suffix(name, field) + "b_0"
                                              : without_suffix(name, "weight") + "bias");
  return found == own_.end() ? nullptr : found->second;
}

bool LinearEvidence::contradicts_bias(std::string_view name, const Shape& weight) const {
  const TensorNode* bias = bias_of(name);
  return bias != nullptr && weight[0] != weight[1] &&
         bias->view.shape == Shape{weight[to_paddle_ ? 1 : 0]};
}

Verdict LinearEvidence::judge_by_bias(std::string_view name, const Shape& weight) const {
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

Verdict LinearEvidence::judge(const Named& tensor) const {
  const TensorNode& node = graph_.tensor(tensor.value);
  const Shape& shape = node.view.shape;
  if (const auto found = reference_.find(tensor.name); found != reference_.end()) {
    const TensorNode& reference = *found->second;
    if (shape[0] != shape[1] &&
        (reference.view.shape == shape || reference.view.shape == Shape{shape[1], shape[0]})) {
      return {reference.view.shape != shape,
              fmt::format("the reference has the shape {}", format_shape(reference.view.shape))};
    }
    if (auto verdict = judge_by_internal_name(reference.internal_name, "the reference's"))
      return *verdict;
  }
  if (auto verdict = judge_by_internal_name(
          node.internal_name.empty() ? tensor.name : node.internal_name, "its"))
    return *verdict;
  if (is_recurrent_weight(last_part(tensor.name)))
    return {false, "recurrent weights lie the same way in both"};
  if (!may_be_weight(last_part(tensor.name))) return {false, "it is not named like a weight"};
  return judge_by_bias(tensor.name, shape);
}

}  // namespace ckpt

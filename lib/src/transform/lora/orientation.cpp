#include "transform/lora/orientation.h"

#include "base/error.h"
#include "base/text.h"
#include "transform/conv1d_names.h"
#include "transform/lora/known_names.h"

namespace ckpt::lora {

Orientations::Orientations(const BaseModel& base, bool fan_in_fan_out)
    : base_(base), flag_(fan_in_fan_out) {}

void Orientations::note(const std::string& weight, const Shape* shape, const AdaptedLayer& layer) {
  const bool has_conv1d_name = is_weight_of(weight, kConv1dLayers);
  adapted_.insert(weight);
  kinds_.emplace(last_part(layer.module));
  has_conv1d_names_ |= has_conv1d_name;
  has_unseen_ |= shape == nullptr;
  if (shape == nullptr || shape->size() != 2 || shape->front() == shape->back()) return;
  const bool transposed = shape->front() != layer.b.shape[0];
  has_other_transposed_ |= transposed && !has_conv1d_name;
  is_confirmed_ |= transposed == flag_;
  if (transposed != flag_ && contradicting_.empty()) contradicting_ = weight;
}

std::string Orientations::contrary_neighbour(const std::string& weight) const {
  const std::string_view block = parent_of(parent_of(weight));
  const std::string start = path_below(block, "");
  const BaseModel::Places& places = base_.places();
  for (auto each = places.lower_bound(start);
       each != places.end() && each->first.starts_with(start); ++each) {
    const auto& [name, place] = *each;
    if (place.node == nullptr || last_part(name) != "weight" ||
        parent_of(parent_of(name)) != block || adapted_.contains(name))
      continue;
    const Shape& shape = place.node->view.shape;
    const Place* bias = base_.find(path_below(parent_of(name), "bias"));
    if (shape.size() == 2 && shape[0] != shape[1] && bias != nullptr && bias->node != nullptr &&
        bias->node->view.shape == Shape{shape[flag_ ? 0 : 1]})
      return name;
  }
  return {};
}

bool Orientations::is_transposed(const std::string& weight) const {
  const bool has_conv1d_name = is_weight_of(weight, kConv1dLayers);
  const bool is_conv1d_model = base_.is_of_type(kConv1dModels);
  if (has_conv1d_name && is_conv1d_model) return true;
  // In transformers, no layer of another name is transposed.
  if (!has_conv1d_name && base_.has_type() && !has_other_transposed_ &&
      (!flag_ || has_conv1d_names_))
    return false;

  std::string against = contradicting_;
  if (against.empty() && (has_conv1d_name || kinds_.size() > 1))
    against = contrary_neighbour(weight);
  std::string doubt;
  if (!against.empty()) {
    doubt = fmt::format("which is wrong for {}", quote(against));
  } else if (!flag_ && has_conv1d_name && has_unseen_ && kinds_.size() > 1 && !base_.has_type()) {
    doubt = "which may hold only for a layer that is not selected";
  } else if (flag_ && !has_conv1d_name && has_conv1d_names_) {
    doubt = "which may hold only for the layers with GPT-2's names";
  } else if (flag_ && !has_conv1d_name && base_.has_type() && !is_conv1d_model && !is_confirmed_ &&
             kinds_.size() > 1) {
    doubt = "but the base's model_type is not known to have such layers";
  } else {
    return flag_;
  }
  fail_unsupported(
      "{} is square, and nothing tells whether it is stored as [in, out] or as [out, in]: "
      "fan_in_fan_out is {}, {}",
      quote(weight), flag_, doubt,
      base_.has_type()
          ? merge_in_peft()
          : advice(
                "put the model's config.json beside its weights, since its model_type may tell"));
}

}  // namespace ckpt::lora

// BatchNorm, InstanceNorm, LayerNorm, PReLU and Bilinear, which differ in names and shapes alone.
#include <unordered_set>

#include "base/error.h"
#include "base/text.h"
#include "sources/generated.h"
#include "transform/porting/plan.h"

namespace ckpt {
namespace {

constexpr std::string_view kCounter = "num_batches_tracked";

// PReLU's and InstanceNorm's gains are plain `weight` in torch.
void name_for_paddle(const PortPlan& plan, Fate& fate) {
  const std::string layer = fate.layer();
  const std::string_view field = fate.field();
  const TensorsByName& reference = plan.reference;
  if (field == kCounter) {
    fate.why_dropped = "Paddle's BatchNorm has no counter";
  } else if (field == "running_mean" || field == "running_var") {
    const bool has_no_parameters = plan.reference_lacks(layer) && !plan.own.has(layer + "weight");
    if (has_no_parameters || (reference.has(layer + "scale") && !reference.has(layer + "_mean"))) {
      fate.why_dropped = "Paddle's InstanceNorm has no statistics";
      fate.doubt = {
          "dropped, since Paddle's InstanceNorm has no running statistics; it computes what "
          "torch's does in training, but not after eval()"};
    } else {
      fate.rename_field(field == "running_mean" ? "_mean" : "_variance");
    }
  } else if (field == "weight" && reference.has(layer + "_weight")) {
    fate.rename_field("_weight");
  } else if (field == "weight" && reference.has(layer + "scale")) {
    fate.rename_field("scale");
  }
}

// Of a layer that has no parameters in the torch model.
void drop_instance_norm(Fate& scale, Fate& bias) {
  const bool plain_scale = is_all_ones(*scale.node);
  if (!plain_scale || !is_all_zeros(*bias.node)) {
    fail_usage("{} is not all {}, but the reference has no parameters for this InstanceNorm",
               quote(plain_scale ? bias.name : scale.name), plain_scale ? "zeros" : "ones",
               advice("build the torch model with affine=True"));
  }
  scale.why_dropped = "it is all ones, as torch's InstanceNorm without affine has it";
  bias.why_dropped = "it is all zeros, as torch's InstanceNorm without affine has it";
}

// By its names and shapes, unless an internal name tells of another class.
bool may_be_instance_norm(const TensorsByName& paddles, const std::string& layer) {
  const TensorNode* scale = paddles.find(layer + "scale");
  if (scale == nullptr || scale->view.shape.size() != 1 || paddles.has(layer + "weight") ||
      paddles.shape_of(layer + "bias") != scale->view.shape)
    return false;
  const std::string_view type = layer_type(scale->internal_name);
  return type.empty() || type.find("instance_norm") != std::string_view::npos;
}

void name_scale_for_torch(PortPlan& plan, Fate& scale) {
  const std::string layer = scale.layer();
  Fate* bias = plan.find(layer + "bias");
  const bool is_instance_norm = may_be_instance_norm(plan.own, layer);
  if (is_instance_norm && plan.reference.has(layer + "running_mean") &&
      !plan.own.has(layer + "_mean")) {
    fail_usage("Paddle's InstanceNorm has no running statistics for the reference's {}",
               quote(layer + "running_mean"),
               advice("build the torch model with track_running_stats=False"));
  }
  if (is_instance_norm && bias != nullptr && plan.reference_lacks(layer)) {
    drop_instance_norm(scale, *bias);
  } else if (scale.node->internal_name.starts_with("instance_norm") ||
             plan.reference.has(layer + "weight")) {
    scale.rename_field("weight");
  }
}

void name_for_torch(PortPlan& plan, Fate& fate) {
  const std::string_view field = fate.field();
  if (field == "_mean") fate.rename_field("running_mean");
  if (field == "_variance") fate.rename_field("running_var");
  if (field == "_weight") fate.rename_field("weight");
  if (field == "scale") name_scale_for_torch(plan, fate);
}

// One of the frameworks keeps as a vector a Bilinear's bias, and the weight and bias of a LayerNorm
// over several axes.
void reshape_vector(const PortPlan& plan, Fate& fate) {
  if (fate.node->layout != Layout::dense || (fate.field() != "weight" && fate.field() != "bias"))
    return;
  const Shape& shape = fate.shape();
  Shape wanted = shape;
  if (const TensorNode* counterpart = plan.reference.find(fate.target)) {
    wanted = counterpart->view.shape;
  } else if (!plan.to_paddle && fate.field() == "bias" &&
             fate.node->internal_name.starts_with("bilinear_")) {
    wanted = {static_cast<std::int64_t>(element_count(shape))};
  }
  if (wanted != shape && (wanted.size() == 1 || shape.size() == 1) &&
      element_count(wanted) == element_count(shape))
    fate.new_shape = wanted;
}

void add_counters(PortPlan& plan) {
  // It may be there as a plain number.
  std::unordered_set<std::string> counters;
  const Contents& contents = plan.job.contents;
  for_each_leaf(contents.graph, contents.root, [&](const std::string& name, Value) {
    if (last_part(name) == kCounter) counters.insert(name);
  });
  for (Fate& fate : plan.fates) {
    if (fate.stays() || last_part(fate.target) != "running_var") continue;
    const std::string name = fate.layer().append(kCounter);
    if (counters.contains(name) || !plan.is_wanted(name)) continue;
    fate.additions.push_back({name, "torch's BatchNorm has this counter; it starts at 0",
                              zeros_tensor(DType::int64, {})});
  }
}

// Torch's InstanceNorm has no parameters by default, and Paddle's has.
void add_instance_norms(PortPlan& plan) {
  for (const auto& [name, scale] : plan.reference) {
    if (last_part(name) != "scale") continue;
    const std::string layer = layer_of(name);
    const std::string bias_name = layer + "bias";
    if (!may_be_instance_norm(plan.reference, layer) || plan.own.has(name) ||
        plan.own.has(layer + "weight") || plan.own.has(bias_name))
      continue;
    const TensorNode& bias = *plan.reference.find(bias_name);
    // Without an internal name, it takes a fresh layer's values to be sure.
    const bool is_sure = layer_type(scale->internal_name).empty()
                             ? is_all_ones(*scale) && is_all_zeros(bias)
                             : holds_floats(*scale) && holds_floats(bias);
    if (!is_sure) continue;
    plan.newcomers.push_back({name, "torch's InstanceNorm has no weight, so it is ones",
                              ones_tensor(scale->view.dtype, scale->view.shape)});
    plan.newcomers.push_back({bias_name, "torch's InstanceNorm has no bias, so it is zeros",
                              zeros_tensor(bias.view.dtype, bias.view.shape)});
  }
}

}  // namespace

void plan_simple_layers(PortPlan& plan) {
  for (Fate& fate : plan.fates) {
    if (!fate.is_entry || !fate.stays()) continue;
    if (!plan.reference.has(fate.name)) {
      if (plan.to_paddle) {
        name_for_paddle(plan, fate);
      } else {
        name_for_torch(plan, fate);
      }
    }
    reshape_vector(plan, fate);
  }
  if (plan.to_paddle) {
    add_instance_norms(plan);
  } else {
    add_counters(plan);
  }
}

}  // namespace ckpt

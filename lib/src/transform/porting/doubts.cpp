// What a preset recognises but does not port, and a preset that goes the wrong way.
#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "base/error.h"
#include "base/text.h"
#include "formats/common/losses.h"
#include "transform/porting/linear_evidence.h"
#include "transform/porting/recurrent_names.h"

namespace ckpt {
namespace {

bool has_part(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// Torch's state dicts record a version for each module. That of BatchNorm and InstanceNorm is 2,
// and that of the other layers with a vector for a weight is 1.
std::set<std::string> layers_of_version_2(const Contents& contents) {
  const Graph& graph = contents.graph;
  std::set<std::string> layers;
  const auto look = [&](const std::string& prefix, Value dict) {
    if (!graph.is(dict, Kind::dict)) return;
    const Value modules = graph.find(graph.extras(dict).attributes, "_metadata");
    if (!graph.is(modules, Kind::dict)) return;
    graph.for_each_entry(modules, [&](Value module, Value facts) {
      const Value version = graph.find(facts, "version");
      if (!graph.is(version, Kind::integer) || graph.integer(version) != 2) return;
      const std::string_view path = graph.text(module);
      layers.insert(fmt::format("{}{}{}", prefix, path, path.empty() ? "" : "."));
    });
  };
  look("", contents.root);
  walk(graph, contents.root,
       {.leaf = [](const std::string&, Value) {},
        .enter =
            [&](const std::string& name, Value container) {
              look(name + ".", container);
              return true;
            },
        .tensors_only = true});
  return layers;
}

/// Each function gives what there is to say about a tensor that the plan leaves as it is.
class DoubtFinder {
 public:
  explicit DoubtFinder(const PortPlan& plan)
      : plan_(plan), own_(plan.own), version_2_(layers_of_version_2(plan.job.contents)) {
    for (const Fate& fate : plan.fates) ++tensors_in_[fate.layer()];
  }

  Doubt about(const Fate& fate) const {
    if (!fate.doubt.text.empty()) return fate.doubt;
    if (fate.is_dropped() || !fate.pieces.empty() || plan_.reference.has(fate.target)) return {};
    if (is_optimizer_state(fate)) {
      return {
          "an optimizer's state is not ported; torch finds it by a weight's position, and "
          "Paddle by its internal name",
          Settled::by_leaving_out};
    }
    if (const Doubt doubt =
            plan_.to_paddle ? unported_from_torch(fate) : unported_from_paddle(fate);
        !doubt.text.empty())
      return doubt;
    // A reference settles what only looks like such a layer.
    if (plan_.has_reference()) return {};
    if (plan_.to_paddle && fate.field() == "running_mean" &&
        has_part(lowercase(own_name_of(fate.layer())), "instance"))
      return {"if this is an InstanceNorm, Paddle's has no statistics", Settled::by_reference};
    if (!fate.stays()) return {};
    return plan_.to_paddle ? guess_from_torch(fate.layer(), fate.field(), fate.shape())
                           : guess_from_paddle(fate.name, *fate.node);
  }

  /// Those that torch's versions show to be an InstanceNorm without parameters.
  std::vector<std::string> empty_norms() const {
    // The versions stay under the names that the file has.
    const Transforms& options = plan_.job.options;
    if (!plan_.to_paddle || plan_.has_reference() || !options.include.empty() ||
        !options.exclude.empty() || !options.strip_prefix.empty() || !options.add_prefix.empty() ||
        !options.rename.empty() || !options.recipes.empty() || options.root)
      return {};
    std::vector<std::string> names;
    for (const std::string& layer : version_2_) {
      if (!own_.has_layer(layer)) names.push_back(without_suffix(layer, "."));
    }
    return names;
  }

 private:
  using Settled = Doubt::Settled;

  Doubt unported_from_torch(const Fate& fate) const {
    const std::string layer = fate.layer();
    const std::string_view field = fate.field();
    if (field == "bias_k" || field == "bias_v")
      return {"Paddle's MultiHeadAttention has no such bias, and computes something else"};
    if (has_part("." + fate.target, ".parametrizations."))
      return {"of torch's parametrizations, only a lone weight_norm or spectral_norm is ported"};
    if (plan_.has_reference()) return {};
    if (fate.stays() && (field == "in_proj_weight" || field == "q_proj_weight")) {
      return {"attention is not split; Paddle's MultiHeadAttention has q_proj, k_proj and v_proj",
              Settled::by_reference};
    }
    if (fate.stays() && fate.name.ends_with("multihead_attn.out_proj.weight") &&
        own_.has_layer(parent_layer(parent_layer(layer)) + "self_attn.")) {
      return {"if this is in a TransformerDecoderLayer, Paddle calls multihead_attn cross_attn",
              Settled::by_reference_or_rename};
    }
    return {};
  }

  Doubt unported_from_paddle(const Fate& fate) const {
    if (!fate.stays()) return {};
    if (fate.field() == "weight_ho") {
      return {
          "the projection of a single cell is not ported; only torch's LSTM has one, "
          "weight_hr_l0"};
    }
    const std::string owner = parent_layer(fate.layer());
    if (plan_.has_reference() || fate.name != owner + "q_proj.weight" ||
        !own_.has(owner + "k_proj.weight") || !own_.has(owner + "v_proj.weight") ||
        !own_.has(owner + "out_proj.weight"))
      return {};
    return {
        "attention is not joined; if the torch model has a MultiheadAttention, that takes "
        "q_proj, k_proj and v_proj as one in_proj_weight and one in_proj_bias",
        Settled::by_reference};
  }

  Doubt guess_from_torch(const std::string& layer, std::string_view field,
                         const Shape& shape) const {
    const std::string lower = lowercase(layer);
    const std::string module = own_name_of(lower);
    if (field == "bias" && shape.size() == 1 && own_.shape_of(layer + "weight").size() == 3 &&
        (has_part(module, "bilin") || has_part(module, "biaffine")))
      return {"if this is a Bilinear, Paddle's bias has the shape [1, N]", Settled::by_reference};
    if (field != "weight" || shape.empty()) return {};
    const std::size_t tensors = tensors_in_.at(layer);
    // An RMSNorm has a lone vector too.
    const bool norm = has_part(lower, "norm") || has_part(module, "rms") ||
                      module.starts_with("ln") || module.ends_with("ln");
    if (shape.size() == 1 && tensors == 1 && !norm)
      return {"if this is a PReLU, Paddle calls it _weight", Settled::by_reference_or_rename};
    if (tensors != 2 || own_.shape_of(layer + "bias") != shape) return {};
    if (shape.size() == 1 && (version_2_.contains(layer) || has_part(module, "instance"))) {
      return {"if this is an InstanceNorm, Paddle calls it scale", Settled::by_reference_or_rename};
    }
    if (shape.size() > 1 && (norm || std::find(shape.begin(), shape.end(), 1) == shape.end())) {
      return {"if this is a LayerNorm over several axes, Paddle's weight and bias are flat",
              Settled::by_reference};
    }
    return {};
  }

  Doubt guess_from_paddle(const std::string& name, const TensorNode& tensor) const {
    if (const auto parts = RecurrentName::from_cell(name);
        parts && !parts->is_projection() && !own_.has(parts->flat())) {
      return {"if these cells are an RNN, LSTM or GRU, torch has names like weight_ih_l0",
              Settled::by_reference};
    }
    // An internal name has told the layer's type.
    if (has_part(tensor.internal_name, ".w_") || has_part(tensor.internal_name, ".b_")) return {};
    const std::string layer = layer_of(name);
    const Shape& shape = tensor.view.shape;
    const Shape weight = own_.shape_of(layer + "weight");
    if (last_part(name) == "scale" && shape.size() == 1 && !own_.has(layer + "weight")) {
      return {"if this is an InstanceNorm, torch calls it weight", Settled::by_reference_or_rename};
    }
    if (last_part(name) == "bias" && weight.size() == 3 && shape == Shape{1, weight[0]})
      return {"if this is a Bilinear, torch's bias is a vector", Settled::by_reference};
    return {};
  }

  const PortPlan& plan_;
  const TensorsByName& own_;
  std::set<std::string> version_2_;
  std::unordered_map<std::string, std::size_t> tensors_in_;
};

// What shows that the weights are already those of the framework that they are ported to.
std::string sign_of_target(const Contents& contents, const std::vector<Fate>& tensors,
                           bool to_paddle) {
  const auto with_field = [&](std::string_view field) {
    return std::find_if(tensors.begin(), tensors.end(),
                        [&](const Fate& tensor) { return tensor.field() == field; });
  };
  const auto theirs = with_field(to_paddle ? "_variance" : "running_var");
  if (theirs != tensors.end()) return fmt::format("it has the name {}", quote(theirs->name));
  // An earlier conversion may have changed the format and nothing else.
  if (with_field(to_paddle ? "running_var" : "_variance") != tensors.end()) return {};
  if (to_paddle ? contents.framework == Framework::paddle : is_torch_like(contents.framework))
    return "its format says so";
  const std::string* label = find_pair(contents.metadata, "format");
  if (to_paddle && label != nullptr && is_paddle_label(*label))
    return fmt::format("it has the label format={}", *label);
  return {};
}

}  // namespace

void warn_of_direction(const PortPlan& plan) {
  Contents& contents = plan.job.contents;
  const std::string sign = sign_of_target(contents, plan.fates, plan.to_paddle);
  if (sign.empty()) return;
  contents.warn(
      "preset-direction", "",
      say("the source seems to be {} already ({}); did you mean {}?",
          plan.to_paddle ? "Paddle's" : "torch's", sign,
          Setting(Option::preset, plan.to_paddle ? "paddle-to-torch" : "torch-to-paddle")));
}

void warn_of_doubts(const PortPlan& plan) {
  using Settled = Doubt::Settled;
  const DoubtFinder doubts(plan);
  std::map<Doubt, std::vector<std::string>> names_by_doubt;
  for (const Fate& fate : plan.fates) {
    const Doubt doubt = doubts.about(fate);
    if (!doubt.text.empty()) names_by_doubt[doubt].push_back(fate.name);
  }
  for (std::string& name : doubts.empty_norms()) {
    names_by_doubt[{"if this is an InstanceNorm without affine, Paddle's has a scale and a bias, "
                    "which it will report as missing",
                    Settled::by_reference}]
        .push_back(std::move(name));
  }
  constexpr std::size_t kMostNames = 6;
  for (const auto& [doubt, names] : names_by_doubt) {
    Message message = say("{}: {}", quote_some(names, kMostNames), doubt.text);
    Remedy remedy = with({{Option::like, "REFERENCE"}}, "ports it");
    if (doubt.settled == Settled::by_reference_or_rename)
      remedy.any_of.emplace_back(Option::rename);
    if (doubt.settled == Settled::by_leaving_out)
      remedy = with({{Option::root, "NAME"}, {Option::exclude, "GLOB"}}, "leaves it behind");
    if (doubt.settled == Settled::by_keeping)
      remedy = with({{Option::no_transpose, "GLOB"}, {Option::transpose, "GLOB"}}, "settles it");
    if (doubt.settled != Settled::by_hand) message += remedy;
    plan.job.contents.warn("not-ported", names[0], message);
  }
}

}  // namespace ckpt

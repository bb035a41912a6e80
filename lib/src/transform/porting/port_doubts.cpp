// What a preset recognises but does not port, and a preset that goes the wrong way.
#include <algorithm>
#include <map>
#include <unordered_set>

#include "base/error.h"
#include "base/text.h"
#include "formats/common/losses.h"
#include "transform/porting/layers.h"
#include "transform/steps.h"

namespace ckpt {
namespace {

bool has_part(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// Torch's state dicts record a version for each module. That of BatchNorm and InstanceNorm is 2,
// and that of the other layers with a vector for a weight is 1.
std::unordered_set<std::string> layers_of_version_2(const Contents& contents) {
  const Graph& graph = contents.graph;
  std::unordered_set<std::string> layers;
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

/// Each function gives what there is to say about a tensor, or nothing.
enum class Settled { by_hand, by_reference, by_reference_or_rename };

/// Why a tensor may not be ported.
struct Doubt {
  std::string_view text;  ///< Empty if there is none.
  Settled settled = Settled::by_hand;

  auto operator<=>(const Doubt&) const = default;
};

class DoubtFinder {
 public:
  DoubtFinder(const Transformation& job, const std::vector<Named>& tensors)
      : to_paddle_(job.options.preset == Preset::torch_to_paddle),
        own_(job.contents),
        reference_(job.options.like),
        version_2_(layers_of_version_2(job.contents)) {
    for (const Named& tensor : tensors) ++tensors_in_[layer_of(tensor.name)];
  }

  Doubt about(const std::string& name, const TensorNode& tensor) const {
    const std::string layer = layer_of(name);
    const std::string_view field = last_part(name);
    if (field == "weight_g") return {about_gain(layer, tensor.view.shape)};
    if (reference_.has(name)) return {};
    const std::string_view unported =
        to_paddle_ ? unported_from_torch(layer, field) : unported_from_paddle(layer, field);
    // A reference settles what only looks like such a layer.
    if (!unported.empty() || !reference_.empty()) return {unported};
    return to_paddle_ ? guess_from_torch(layer, field, tensor.view.shape)
                      : guess_from_paddle(name, tensor);
  }

 private:
  // The shapes tell which axis Paddle's gain is for, unless they are square.
  std::string_view about_gain(const std::string& layer, const Shape& gain) const {
    const Shape direction = own_.shape_of(layer + "weight_v");
    if (direction.size() != 2) return {};
    const bool settled = !reference_.empty() || (!to_paddle_ && gain == Shape{direction[1]});
    if (settled && direction[0] != direction[1]) return {};
    return "a Linear under torch's weight_norm computes the same in Paddle only if that model says "
           "dim=1, which is not its default";
  }

  std::string_view unported_from_torch(const std::string& layer, std::string_view field) const {
    if (("." + layer).ends_with(".multihead_attn.") && own_.has(layer + "out_proj.weight") &&
        field.ends_with("_proj_weight")) {
      return "a decoder layer's multihead_attn is not ported; Paddle calls it cross_attn, and has "
             "q_proj, k_proj and v_proj in it";
    }
    if (field == "in_proj_weight")
      return "attention is not split; Paddle's MultiHeadAttention has q_proj, k_proj and v_proj";
    if (field == "q_proj_weight" || field == "k_proj_weight" || field == "v_proj_weight")
      return "attention is not renamed; Paddle's MultiHeadAttention has q_proj.weight and so on";
    if (field == "bias_k" || field == "bias_v")
      return "Paddle's MultiHeadAttention has no such bias";
    if (has_part("." + layer, ".parametrizations.")) {
      return "a parametrization is not ported; Paddle's weight_norm has weight_g and weight_v, and "
             "its spectral_norm has weight_orig, weight_u and weight_v";
    }
    return {};
  }

  std::string_view unported_from_paddle(const std::string& layer, std::string_view field) const {
    if (field == "weight_ho" &&
        ported_projection(layer + "weight_ho", false, own_, reference_).empty())
      return "the projection of a single cell is not ported; only torch's LSTM has one, "
             "weight_hr_l0";
    const std::string owner = without_suffix(layer, "q_proj.");
    if (field != "weight" || owner == layer || !own_.has(owner + "k_proj.weight") ||
        !own_.has(owner + "v_proj.weight") || !own_.has(owner + "out_proj.weight"))
      return {};
    if (("." + owner).ends_with(".cross_attn.")) {
      return "if this is a TransformerDecoderLayer, it is not ported; torch calls cross_attn "
             "multihead_attn, and joins q_proj, k_proj and v_proj in it";
    }
    return "attention is not joined; if the torch model has a MultiheadAttention, that takes "
           "q_proj, k_proj and v_proj as one in_proj_weight and one in_proj_bias";
  }

  Doubt guess_from_torch(const std::string& layer, std::string_view field,
                         const Shape& shape) const {
    const std::string lower = lowercase(layer);
    const std::string module(last_part(without_suffix(lower, ".")));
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

  bool to_paddle_;
  TensorsByName own_;
  TensorsByName reference_;
  std::unordered_set<std::string> version_2_;
  std::unordered_map<std::string, std::size_t> tensors_in_;
};

// What shows that the weights are already those of the framework that they are ported to.
std::string sign_of_target(const Contents& contents, const std::vector<Named>& tensors,
                           bool to_paddle) {
  const auto with_field = [&](std::string_view field) {
    return std::find_if(tensors.begin(), tensors.end(),
                        [&](const Named& tensor) { return last_part(tensor.name) == field; });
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

// Before the preset's own steps, since these warnings may explain why one of those stops.
void warn_of_preset(Transformation& job) {
  Contents& contents = job.contents;
  const std::vector<Named> tensors = named_tensors(contents.graph, contents.root);
  const bool to_paddle = job.options.preset == Preset::torch_to_paddle;
  if (const std::string sign = sign_of_target(contents, tensors, to_paddle); !sign.empty()) {
    contents.warn("preset-direction", "",
                  say("the source seems to be {} already ({}); did you mean {}?",
                      to_paddle ? "Paddle's" : "torch's", sign,
                      Setting(Option::preset, to_paddle ? "paddle-to-torch" : "torch-to-paddle")));
  }
  const DoubtFinder doubts(job, tensors);
  std::map<Doubt, std::vector<std::string>> names_by_doubt;
  for (const Named& tensor : tensors) {
    const Doubt doubt = doubts.about(tensor.name, contents.graph.tensor(tensor.value));
    if (!doubt.text.empty()) names_by_doubt[doubt].push_back(tensor.name);
  }
  constexpr std::size_t kMostNames = 6;
  for (const auto& [doubt, names] : names_by_doubt) {
    Message message = say("{}: {}", quote_some(names, kMostNames), doubt.text);
    Remedy remedy = with({{Option::like, "REFERENCE"}}, "ports it");
    if (doubt.settled == Settled::by_reference_or_rename)
      remedy.any_of.emplace_back(Option::rename);
    if (doubt.settled != Settled::by_hand) message += remedy;
    contents.warn("not-ported", names[0], message);
  }
}

}  // namespace ckpt

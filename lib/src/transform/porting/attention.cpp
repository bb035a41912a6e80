// Torch's MultiheadAttention packs the projections of queries, keys and values into one tensor.
// Paddle's MultiHeadAttention has a Linear for each, and that of `paddle.compat.nn` follows torch.
#include <algorithm>
#include <array>

#include "base/error.h"
#include "model/dtype.h"
#include "transform/porting/plan.h"

namespace ckpt {
namespace {

using Trio = std::array<Fate*, 3>;

// "q_proj.bias", "k_proj.bias" and "v_proj.bias" for "_proj.bias"
std::vector<std::string> qkv_names(const std::string& layer, std::string_view suffix) {
  return {fmt::format("{}q{}", layer, suffix), fmt::format("{}k{}", layer, suffix),
          fmt::format("{}v{}", layer, suffix)};
}

bool is_plain(const Fate* fate, std::size_t rank) {
  return fate != nullptr && fate->node->layout == Layout::dense &&
         is_numeric(fate->node->view.dtype) && fate->shape().size() == rank;
}

bool is_packed(const Shape& weight) {
  return weight.size() == 2 && weight[0] % 3 == 0 && weight[0] / 3 == weight[1];
}

bool can_join(const Trio& parts) {
  return std::ranges::all_of(parts, [&](const Fate* part) {
    return part->shape() == parts[0]->shape() &&
           part->node->view.dtype == parts[0]->node->view.dtype;
  });
}

class AttentionPlanner {
 public:
  AttentionPlanner(PortPlan& plan, std::string layer)
      : plan_(plan), layer_(std::move(layer)), there_(ported_layer()) {}

  void run() {
    const TensorsByName& paddles = plan_.to_paddle ? plan_.reference : plan_.own;
    const std::string& in_paddle = plan_.to_paddle ? there_ : layer_;
    const TensorNode* torch_like = paddles.find(in_paddle + "in_proj_weight");
    if (torch_like == nullptr) torch_like = paddles.find(in_paddle + "q_proj_weight");
    if (torch_like != nullptr) {
      port_with_torchs_names(*torch_like);
    } else if (plan_.to_paddle ? split_for_paddle() : join_for_torch()) {
      if (Fate* output = own("out_proj.weight"); is_plain(output, 2)) transpose(*output);
    } else if (!plan_.has_reference()) {
      return;
    }
    if (there_ == layer_) return;
    for (const std::string& name : plan_.own.names_in(layer_)) {
      if (Fate* fate = plan_.find(name); fate != nullptr && fate->stays())
        fate->target = there_ + name.substr(layer_.size());
    }
  }

 private:
  Fate* own(std::string_view field) const { return plan_.find(layer_ + std::string(field)); }

  // Unset unless all three are there.
  std::optional<Trio> own_trio(std::string_view suffix, std::size_t rank) const {
    const std::vector<std::string> names = qkv_names(layer_, suffix);
    const Trio trio = {plan_.find(names[0]), plan_.find(names[1]), plan_.find(names[2])};
    const bool whole =
        std::ranges::all_of(trio, [&](const Fate* each) { return is_plain(each, rank); });
    return whole ? std::optional(trio) : std::nullopt;
  }

  // Many other models have such names, but hardly all of them and no others.
  bool is_in_transformer_layer() const {
    const std::string name = own_name_of(layer_);
    const std::string cross = plan_.to_paddle ? "multihead_attn" : "cross_attn";
    if (name != "self_attn" && name != cross) return false;
    std::set<std::string> parts = {"self_attn", "linear1", "linear2", "norm1", "norm2"};
    const std::set<std::string> siblings = plan_.own.children_of(parent_layer(layer_));
    if (siblings.contains(cross)) parts.insert({cross, "norm3"});
    return siblings == parts;
  }

  // A decoder layer's second attention has another name.
  std::string ported_layer() const {
    if (own_name_of(layer_) != (plan_.to_paddle ? "multihead_attn" : "cross_attn")) return layer_;
    std::string other =
        parent_layer(layer_) + (plan_.to_paddle ? "cross_attn." : "multihead_attn.");
    const bool renamed = plan_.has_reference() ? plan_.reference.has_layer(other) &&
                                                     !plan_.reference.has_layer(layer_)
                                               : is_in_transformer_layer();
    if (renamed) return other;
    return layer_;
  }

  static void transpose(Fate& weight) {
    weight.orientation = {true, "it is a projection of an attention"};
  }

  void join_into(const Trio& parts, std::string_view field) {
    const std::vector<std::size_t> positions = {
        plan_.position_of(*parts[0]), plan_.position_of(*parts[1]), plan_.position_of(*parts[2])};
    for (Fate* part : parts) {
      part->target = there_ + std::string(field);
      part->joined = positions;
    }
  }

  void rename_weights(const Trio& weights, std::string_view suffix) {
    const std::vector<std::string> names = qkv_names(there_, suffix);
    for (std::size_t i = 0; i < weights.size(); ++i) {
      weights[i]->target = names[i];
      transpose(*weights[i]);
    }
  }

  void split_bias(std::string_view suffix) {
    Fate* bias = own("in_proj_bias");
    if (is_plain(bias, 1) && bias->shape()[0] % 3 == 0) bias->pieces = qkv_names(there_, suffix);
  }

  void join_biases(std::string_view suffix) {
    const auto biases = own_trio(suffix, 1);
    if (biases && can_join(*biases) && plan_.is_wanted(there_ + "in_proj_bias"))
      join_into(*biases, "in_proj_bias");
  }

  bool split_for_paddle() {
    Fate* packed = own("in_proj_weight");
    const auto apart = own_trio("_proj_weight", 2);
    if (!apart && !(is_plain(packed, 2) && is_packed(packed->shape()))) return false;
    if (plan_.has_reference()) {
      if (!plan_.reference.has(there_ + "q_proj.weight")) return false;
    } else if (!plan_.own.has_layer(layer_ + "out_proj.") ||
               (apart ? (*apart)[0] : packed)->chosen == false) {
      // Whoever keeps torch's layout is not after Paddle's MultiHeadAttention.
      return false;
    }
    if (apart) {
      rename_weights(*apart, "_proj.weight");
    } else {
      packed->pieces = qkv_names(there_, "_proj.weight");
      transpose(*packed);
    }
    split_bias("_proj.bias");
    return true;
  }

  bool join_for_torch() {
    const auto weights = own_trio("_proj.weight", 2);
    if (!weights) return false;
    const Shape& query = (*weights)[0]->shape();
    const bool packs = can_join(*weights) && query[0] == query[1];
    // Models such as BART and CLIP have these three Linears in torch too.
    const bool is_torchs_own =
        plan_.has_reference()
            ? plan_.reference.has(there_ + (packs ? "in_proj_weight" : "q_proj_weight"))
            : packs && is_in_transformer_layer() && has_all_biases_or_none();
    if (!is_torchs_own) return false;
    rename_weights(*weights, "_proj_weight");
    if (packs) join_into(*weights, "in_proj_weight");
    join_biases("_proj.bias");
    return true;
  }

  bool has_all_biases_or_none() const {
    if (const auto biases = own_trio("_proj.bias", 1)) return can_join(*biases);
    return std::ranges::none_of(qkv_names(layer_, "_proj.bias"),
                                [&](const std::string& name) { return plan_.own.has(name); });
  }

  // `weight` is Paddle's in_proj_weight or q_proj_weight. A class written by hand may have those
  // too, and then has an ordinary Linear for its output.
  void port_with_torchs_names(const TensorNode& weight) {
    if (!plan_.to_paddle) {
      join_biases("_proj_bias");
    } else if (plan_.reference.has(there_ + "q_proj_bias")) {
      split_bias("_proj_bias");
    }
    const bool packed = is_packed(weight.view.shape);
    if (Fate* input = own("in_proj_weight"); packed && input && is_packed(input->shape()))
      input->orientation = {false, "Paddle's attention packs it as torch's does"};
    const bool named_as_compat = layer_type(weight.internal_name) == "multihead_attention";
    const bool has_packed = own("in_proj_weight") != nullptr;
    if (named_as_compat && (packed || !has_packed)) {
      plan_.has_compat_attention = true;
      for (const char* field :
           {"q_proj_weight", "k_proj_weight", "v_proj_weight", "out_proj.weight"}) {
        if (Fate* fate = own(field); is_plain(fate, 2))
          fate->orientation = {false, "paddle.compat.nn.MultiheadAttention has torch's layout"};
      }
    } else if (Fate* output = own("out_proj.weight");
               packed && weight.internal_name.empty() && output && !output->chosen) {
      output->doubt = {"if this is paddle.compat.nn.MultiheadAttention, it must not be transposed",
                       Doubt::Settled::by_keeping};
    }
  }

  PortPlan& plan_;
  std::string layer_;
  std::string there_;  // What the other framework calls it.
};

}  // namespace

void plan_attention(PortPlan& plan) {
  std::set<std::string> layers;
  for (const Fate& fate : plan.fates) {
    const std::string layer = fate.layer();
    if (fate.field() == "in_proj_weight" || fate.field() == "q_proj_weight") layers.insert(layer);
    if (fate.field() == "weight" && own_name_of(layer) == "q_proj")
      layers.insert(parent_layer(layer));
  }
  for (const std::string& layer : layers) AttentionPlanner(plan, layer).run();
}

}  // namespace ckpt

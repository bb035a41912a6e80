// Which names are one tensor in the model. A file of transformers stores each tensor once, and
// leaves it to the model's code to know the other names.
#include <algorithm>

#include "base/text.h"
#include "sources/basic.h"
#include "transform/lora/changes.h"
#include "transform/lora/known_names.h"

namespace ckpt::lora {
namespace {

// A head of several layers, which is known by the bias that it stores.
struct HeadWithBias {
  std::string_view stored_bias;
  std::string_view head;
};

constexpr HeadWithBias kHeadsWithBias[] = {
    {"cls.predictions.bias", "cls.predictions.decoder"},
    {"predictions.bias", "predictions.decoder"},
    {"vocab_projector.bias", "vocab_projector"},
    {"generator_lm_head.bias", "generator_lm_head"},
    {"lm_loss.bias", "lm_loss"},
    {"pred_layer.proj.bias", "pred_layer.proj"},
    {"decoder.bias", "decoder"},
};

struct HeadOfTypes {
  std::string_view types;
  std::string_view head;
};

// Where it is not `lm_head`.
constexpr HeadOfTypes kHeadsByType[] = {
    {"whisper moonshine", "proj_out"},     {"gpt_neox gpt_neox_japanese", "embed_out"},
    {"biogpt trocr", "output_projection"}, {"git", "output"},
    {"modernbert-decoder", "decoder"},     {"rwkv", "head"},
    {"kosmos-2", "text_model.lm_head"},
};

class TieFinder {
 public:
  explicit TieFinder(Merge& merge)
      : contents_(merge.job.contents), base_(merge.base), adapter_(merge.adapter) {
    for (const AdaptedLayer& layer : adapter_.layers) wanted_.push_back(layer.module + ".weight");
    for (const SavedTensor& saved : adapter_.saved) wanted_.push_back(saved.name);
  }

  Ties run() {
    const std::vector<Named>& tensors = base_.tensors();
    const std::vector<std::size_t> firsts = first_ties(contents_.graph, tensors);
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      if (firsts[i] != i) join_names(tensors[firsts[i]].name, tensors[i].name);
    }
    // The safetensors library notes there each tied name that it leaves out.
    for (const auto& [name, stored] : contents_.metadata) {
      if (base_.find(name) == nullptr && name.find('.') != name.npos &&
          base_.find(stored) != nullptr)
        tie(stored, name);
    }
    if (config_ties() || base_.is_of_type(kT5Models)) tie_words();
    return std::move(ties_);
  }

 private:
  bool setting_is(std::string_view key, bool wanted) const {
    const Value value = base_.setting(key);
    return base_.config && base_.config->graph().is(value, Kind::boolean) &&
           (base_.config->graph().integer(value) != 0) == wanted;
  }

  // Version 4 of transformers leaves the setting out when it is true.
  bool config_ties() const {
    return setting_is("tie_word_embeddings", true) ||
           (base_.has_type() && base_.setting("tie_word_embeddings") == kAbsent);
  }

  Ties::Group& group_of(const std::string& name) {
    const auto [entry, is_new] = group_numbers_.try_emplace(name, ties_.groups.size());
    if (is_new) ties_.groups.push_back({{name}});
    return ties_.groups[entry->second];
  }

  void join_names(const std::string& first, const std::string& other) {
    Ties::Group& group = group_of(first);
    if (group_numbers_.try_emplace(other, group_numbers_.at(first)).second)
      group.names.push_back(other);
  }

  // By the last part of its module, which spares most merges a comparison of data.
  bool is_touched(const std::string& name) const {
    return std::ranges::any_of(wanted_, [&](const std::string& each) {
      return last_part(parent_of(each)) == last_part(parent_of(name)) || each == "lm_head.weight";
    });
  }

  // `other` may be omitted, or stored as a copy.
  void tie(const std::string& stored, const std::string& other) {
    const Place& first = *base_.find(stored);
    base_.add(other, {first.node != nullptr ? Place::Origin::omitted : Place::Origin::left_out,
                      first.node});
    const Place& second = *base_.find(other);
    if (first.node != nullptr && second.node == nullptr && is_touched(stored)) {
      contents_.warn("still-tied", other,
                     say("the selection leaves out {}, so it stays tied to {}, and a model that "
                         "loads the result gets the adapter's change in both",
                         quote(other), quote(stored)));
    }
    if (first.node == nullptr || second.node == nullptr || group_numbers_.contains(other)) return;
    if (second.origin == Place::Origin::stored &&
        !((is_touched(stored) || is_touched(other)) && are_copies(*first.node, *second.node)))
      return;
    join_names(stored, other);
  }

  static bool are_copies(const TensorNode& first, const TensorNode& second) {
    return first.layout == Layout::dense && second.layout == Layout::dense &&
           have_same_data(first.view, second.view);
  }

  std::vector<std::string> weights_of(std::string_view layers) const {
    std::vector<std::string> names;
    for (const auto& [name, place] : base_.places()) {
      if (place.origin != Place::Origin::omitted && is_weight_of(name, layers))
        names.push_back(name);
    }
    return names;
  }

  // Empty if it cannot be told.
  std::string find_embedding() const {
    std::vector<std::string> names = weights_of("shared");
    if (names.empty()) names = weights_of("decoder.embed_tokens");
    if (names.empty()) names = weights_of(kWordEmbeddings);
    if (names.size() == 1) return names[0];
    names.clear();
    for (const auto& [name, place] : base_.places()) {
      if (place.origin == Place::Origin::stored && place.node->view.shape.size() == 2 &&
          base_.has_row_per_word(place.node->view) && !is_weight_of(name, kWordHeads))
        names.push_back(name);
    }
    return names.size() == 1 ? names[0] : "";
  }

  bool architecture_has(std::string_view words) const {
    const Graph& graph = base_.config.value().graph();
    for (const Value name : graph.items(base_.config->find("architectures"))) {
      for (const std::string_view word : split(words, ' ')) {
        if (graph.is(name, Kind::string) && graph.text(name).find(word) != word.npos) return true;
      }
    }
    return false;
  }

  // The weight's name, whether it is stored or not. Empty if the model has no such head.
  std::string find_head(const std::string& embedding) {
    const TensorNode* table = base_.find(embedding)->node;
    for (const std::string& name : weights_of(kWordHeads)) {
      const TensorNode* node = base_.find(name)->node;
      if (node == nullptr || table == nullptr ? name.ends_with("lm_head.weight")
                                              : node->view.shape == table->view.shape)
        return name;
    }
    const bool is_moved = embedding.starts_with("language_model.");
    for (const std::string& name : wanted_) {
      if (is_weight_of(name, kWordHeads) && !base_.module_on_disk(std::string(parent_of(name))))
        return is_moved && name == "lm_head.weight" ? path_below("language_model", name) : name;
    }
    const auto is_head = [](const std::string& name) {
      return !is_weight_of(name, kWordEmbeddings);
    };
    if (table != nullptr &&
        std::ranges::any_of(std::span(group_of(embedding).names).subspan(1), is_head))
      return {};
    return adapter_.config.lacks_word_head() ? "" : unnamed_head(is_moved);
  }

  // The head that neither the base nor the adapter names.
  std::string unnamed_head(bool is_moved) {
    for (const auto& [bias, head] : kHeadsWithBias) {
      if (base_.find(bias) != nullptr) return path_below(head, "weight");
    }
    if (base_.has_module("lm_head.dense")) return "lm_head.decoder.weight";
    if (architecture_has("MaskedLM PreTraining")) {
      ties_.has_unknown_names = true;
      return {};
    }
    const bool says_architecture =
        !base_.config.value().graph().items(base_.config->find("architectures")).empty();
    const bool has_head = says_architecture ? architecture_has("LMHead CausalLM Generation Heads")
                                            : setting_is("tie_word_embeddings", true);
    if (!has_head && !adapter_.config.predicts_words()) return {};
    for (const auto& [types, head] : kHeadsByType) {
      if (is_among(base_.own_type(), types)) return path_below(head, "weight");
    }
    return is_moved ? "language_model.lm_head.weight" : "lm_head.weight";
  }

  void tie_words() {
    const std::string embedding = find_embedding();
    if (embedding.empty()) return follow_config_blindly();
    if (ends_with_path(embedding, "shared.weight")) {
      for (const char* half : {"encoder", "decoder"}) {
        const std::string module = path_below(parent_of(parent_of(embedding)), half);
        if (base_.has_module(module)) tie(embedding, module + ".embed_tokens.weight");
      }
    } else if (setting_is("is_encoder_decoder", true) &&
               !is_among(base_.own_type(), "whisper moonshine")) {
      ties_.has_unknown_names = true;
    }
    const std::string head = config_ties() ? find_head(embedding) : "";
    if (!head.empty()) tie(embedding, head);
    if (base_.find(embedding)->node != nullptr) group_of(embedding).follows_config = true;

    // BERT's head has its bias under two names too.
    if (!head.ends_with(".decoder.weight")) return;
    const std::string bias = path_below(parent_of(parent_of(head)), "bias");
    if (const Place* place = base_.find(bias); place != nullptr) {
      tie(bias, path_below(parent_of(head), "bias"));
      if (place->node != nullptr) group_of(bias).follows_config = true;
    }
  }

  // For a model whose embedding has a name that we do not know, or is not in the file.
  void follow_config_blindly() {
    if (!setting_is("tie_word_embeddings", true)) return;
    for (Ties::Group& group : ties_.groups)
      group.follows_config = base_.find(group.names[0])->node->view.shape.size() == 2;
    if (!ties_.groups.empty()) return;
    for (const std::string& head : weights_of(kWordHeads)) {
      if (base_.find(head)->node == nullptr || !head.ends_with("lm_head.weight")) continue;
      group_of(head).follows_config = true;
      ties_.has_unknown_names = true;
    }
  }

  Contents& contents_;
  BaseModel& base_;
  const Adapter& adapter_;
  std::vector<std::string> wanted_;  // The names in memory that the adapter changes.
  Ties ties_;
  std::map<std::string, std::size_t> group_numbers_;
};

}  // namespace

Ties find_ties(Merge& merge) {
  return TieFinder(merge).run();
}

}  // namespace ckpt::lora

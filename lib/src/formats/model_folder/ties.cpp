#include "formats/model_folder/ties.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "formats/model_folder/model.h"
#include "model/name_matching.h"
#include "sources/basic.h"

namespace ckpt {
namespace {

constexpr std::string_view kTieFlag = "tie_word_embeddings";
constexpr std::string_view kTextTieFlag = "text_config.tie_word_embeddings";

bool is_shared_embedding(std::string_view name) {
  return name == "shared.weight" || name == "model.shared.weight";
}

template <class Test>
const Named* only_tensor(const std::vector<Named>& tensors, Test&& test) {
  const auto fits = [&](const Named& each) { return test(each.name); };
  return std::ranges::count_if(tensors, fits) == 1 ? &*std::ranges::find_if(tensors, fits)
                                                   : nullptr;
}

std::optional<bool> flag_in(const ModelConfig& config, std::string_view key) {
  const Value value = config.find(key);
  if (!config.graph().is(value, Kind::boolean)) return std::nullopt;
  return config.graph().integer(value) != 0;
}

// Only if it is certain. transformers 4 wrote the flag unless it was true, and the default of a
// config from elsewhere depends on the model.
bool promises_tie(const ModelConfig& config) {
  if (flag_in(config, kTextTieFlag) == false) return false;
  if (const auto flag = flag_in(config, kTieFlag)) return *flag;
  const Value version = config.find("transformers_version");
  return config.graph().is(version, Kind::string) &&
         config.graph().text(version).starts_with("4.") && config.find("text_config") == kAbsent;
}

bool follows(std::string_view name, const Named& embedding) {
  return is_head_name(name) ||
         (is_shared_embedding(embedding.name) &&
          ends_with_any_path(name, "encoder.embed_tokens.weight decoder.embed_tokens.weight"));
}

bool predicts_tokens(const ModelConfig& config) {
  const Graph& graph = config.graph();
  return std::ranges::any_of(
      graph.is(config.find("architectures"), Kind::list) ? graph.items(config.find("architectures"))
                                                         : std::span<const Value>(),
      [&](Value each) {
        const std::string_view type = graph.is(each, Kind::string) ? graph.text(each) : "";
        return type.ends_with("LM") || type.ends_with("LMHeadModel") ||
               type.ends_with("ForConditionalGeneration");
      });
}

void warn_of_missing_head(const Model& model, std::vector<Warning>& warnings) {
  if (model.library != Library::transformers || flag_in(model.config, kTieFlag) != false ||
      flag_in(model.config, kTextTieFlag) == true || !predicts_tokens(model.config) ||
      std::ranges::any_of(model.tensors, [](const Named& each) {
        return is_head_name(each.name) || each.name.find("head") != std::string::npos;
      }))
    return;
  warnings.push_back(make_warning(
      "missing-head", "lm_head.weight",
      say("{} is false and there is no 'lm_head.weight', so the loader will make up a head",
          kTieFlag, use({{Option::config, fmt::format("{}=true", kTieFlag)}}, "to tie it"),
          use({Option::recipe}, "with a copy step to give it its own"))));
}

}  // namespace

bool is_head_name(std::string_view name) {
  return ends_with_any_path(name,
                            "lm_head.weight lm_head.decoder.weight predictions.decoder.weight") ||
         is_among(name,
                  "vocab_projector.weight proj_out.weight embed_out.weight "
                  "output_projection.weight generator_lm_head.weight");
}

const Named* token_embedding(const std::vector<Named>& tensors) {
  if (const Named* shared = only_tensor(tensors, is_shared_embedding)) return shared;
  return only_tensor(tensors, [](std::string_view name) {
    return ends_with_any_path(name,
                              "embed_tokens.weight wte.weight word_embeddings.weight "
                              "tok_embeddings.weight embed_in.weight backbone.embeddings.weight");
  });
}

bool is_implied_by_tie(const Model& model, std::string_view name) {
  // The name first, which spares most calls a search of all tensors.
  if (!is_head_name(name) && !name.ends_with("coder.embed_tokens.weight")) return false;
  const Named* embedding = token_embedding(model.tensors);
  return embedding != nullptr && follows(name, *embedding) && promises_tie(model.config);
}

std::vector<std::string> implied_by_ties(const Model& model) {
  std::vector<std::string> names;
  const Named* embedding = token_embedding(model.tensors);
  if (model.library != Library::transformers || embedding == nullptr || !promises_tie(model.config))
    return names;
  const Named* head = only_tensor(model.tensors, is_head_name);
  const auto is_dense = [&](const Named& each) {
    const TensorNode& node = model.contents.graph.tensor(each.value);
    return node.layout == Layout::dense && !node.outsized;
  };
  for (const Named& each : model.tensors) {
    if (!follows(each.name, *embedding) || (is_head_name(each.name) && &each != head)) continue;
    // With one that differs the flag may go, and then no tie is left to stand in for the others.
    if (!is_dense(each) || !is_dense(*embedding) ||
        !have_same_data(model.view(each), model.view(*embedding)))
      return {};
    names.push_back(each.name);
  }
  return names;
}

void settle_tie_flag(Model& model, std::vector<Warning>& warnings) {
  const Named* embedding = token_embedding(model.tensors);
  if (embedding == nullptr) return;
  const Named* head = only_tensor(model.tensors, is_head_name);
  if (head == nullptr) return warn_of_missing_head(model, warnings);
  ModelConfig& config = model.config;
  const std::optional<bool> flag = flag_in(config, kTieFlag);
  const std::optional<bool> text_flag = flag_in(config, kTextTieFlag);
  if (flag != true && text_flag != true && (flag || text_flag)) return;
  // PaddleNLP stores a head transposed, and ties only where its config says so.
  if (model.library == Library::paddlenlp &&
      (flag != true || model.view(*head).shape != model.view(*embedding).shape))
    return;
  if (have_same_data(model.view(*head), model.view(*embedding))) return;
  const std::string differs =
      fmt::format("{} differs from {}", quote(head->name), quote(embedding->name));
  // There the flag also ties biases or further embeddings, and in T5 it scales the output.
  const bool ties_more =
      is_shared_embedding(embedding->name) || head->name.ends_with("decoder.weight");
  if (ties_more || model.is_set(kTieFlag) || model.is_set(kTextTieFlag)) {
    return warnings.push_back(
        {"untied", head->name,
         fmt::format("{}, but the config ties them; transformers 5 keeps them apart, and older "
                     "loaders overwrite the head",
                     differs)});
  }
  config.set(kTieFlag, "false");
  if (config.graph().is(config.find("text_config"), Kind::dict)) config.set(kTextTieFlag, "false");
  warnings.push_back(
      {"untied", head->name, fmt::format("{}, so {} is set to false", differs, kTieFlag)});
}

std::vector<std::string> names_tied_away(const Contents& own, const Contents& other) {
  if (own.model_folder.empty() || !own.graph.is(own.root, Kind::dict)) return {};
  const std::vector<Named> tensors = named_tensors(own.graph, own.root);
  const Named* embedding = token_embedding(tensors);
  if (embedding == nullptr) return {};
  const bool has_head =
      std::ranges::any_of(tensors, [](const Named& each) { return is_head_name(each.name); });
  const std::vector<Named> theirs = named_tensors(other.graph, other.root);
  const Named* their_head = has_head ? nullptr : only_tensor(theirs, is_head_name);
  std::vector<std::string> names;
  for (const Named& each : theirs) {
    if (follows(each.name, *embedding) && (!is_head_name(each.name) || &each == their_head) &&
        find_named(own.graph, own.root, each.name) == kAbsent)
      names.push_back(each.name);
  }
  if (names.empty()) return {};
  try {
    const std::optional<ModelConfig> config = ModelConfig::of(own);
    if (!config || !promises_tie(*config)) return {};
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::io) throw;
    return {};  // A config that no loader can read implies nothing.
  }
  return names;
}

}  // namespace ckpt

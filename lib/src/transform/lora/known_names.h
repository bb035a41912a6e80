#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "base/message.h"
#include "base/text.h"
#include "model/name_matching.h"

// What transformers calls its layers. Each list has a space between its names.
namespace ckpt::lora {

/// The attribute that holds the model proper in a model with a head, unless it is the model's type.
constexpr std::string_view kBasePrefixes =
    "model transformer backbone bert roberta distilbert deberta electra albert mpnet vit gpt_neox "
    "text_model vision_model language_model";

constexpr std::string_view kWordEmbeddings =
    "shared embed_tokens wte word_embeddings word_embedding embed_in tok_embeddings tokens_embed "
    "backbone.embeddings";
/// The layers that give a score for each word, and that are tied to the embedding if any is.
constexpr std::string_view kWordHeads =
    "lm_head embed_out proj_out output_projection predictions.decoder lm_head.decoder "
    "vocab_projector generator_lm_head lm_loss pred_layer.proj";
constexpr std::string_view kTaskHeads = "score classifier qa_outputs";

/// In these, `tie_word_embeddings` also decides whether the decoder's output is scaled.
constexpr std::string_view kT5Models = "t5 mt5 umt5 longt5 switch_transformers udop pop2piano";

/// What comes before the last dot; empty if there is none.
inline std::string_view parent_of(std::string_view name) {
  const std::size_t dot = name.rfind('.');
  return name.substr(0, dot == name.npos ? 0 : dot);
}

inline std::string path_below(std::string_view parent, std::string_view name) {
  return parent.empty() ? std::string(name) : fmt::format("{}.{}", parent, name);
}

/// Whether it is the weight of one of these layers.
inline bool is_weight_of(std::string_view name, std::string_view layers) {
  return ends_with_path(name, "weight") && ends_with_any_path(parent_of(name), layers);
}

inline Remedy merge_in_peft() {
  return advice("use PEFT's own merge_and_unload");
}

}  // namespace ckpt::lora

#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "sources/low_rank/updated.h"
#include "transform/lora/adapter.h"
#include "transform/lora/base_model.h"

// The stages of one merge, in their order.
namespace ckpt::lora {

/// What becomes of one tensor.
struct Change {
  Tensor start;  ///< The base's tensor, or the one that replaces it.
  bool is_replaced = false;
  bool stands_alone = false;  ///< PEFT trained a copy of its module, which is tied to nothing.
  /// The base's own tensor as the adapter saved it, which tied names had too.
  std::optional<Tensor> original = {};
  std::optional<LowRankUpdate> update = {};
  std::string how = {};  ///< The update in words.
  /// A tied name whose change is the same, and whose result this one shares. May be empty.
  std::string same_as = {};
};

struct Merge {
  Transformation& job;
  const Adapter& adapter;
  BaseModel base;
  /// By the names on disk. An omitted name is here in the end only if it has to be written.
  std::map<std::string, Change> changes = {};

  /// If so, that is noted as a decision.
  bool is_left_out(const std::string& name);
  /// Edits the base's config, and notes that as a decision.
  void set_in_config(const std::string& key, const std::string& json, std::string_view why);
};

/// The names that are tied in the model, whatever the file stores.
struct Ties {
  struct Group {
    std::vector<std::string> names;  ///< The first is stored.
    bool follows_config = false;     ///< `tie_word_embeddings` makes it.
  };

  std::vector<Group> groups;
  bool has_unknown_names = false;  ///< The file may omit names that are in no group.
};

/// Also gives the base a place for each name that its file omits.
Ties find_ties(Merge& merge);
void place_saved_tensors(Merge& merge);
/// Gives a replacement to the tied names that had it in training too.
void share_replacements(Merge& merge, const Ties& ties);
/// Makes the config follow a new vocabulary or new labels, and refuses other changes of shape.
void settle_sizes(Merge& merge);
void place_layers(Merge& merge);
/// Keeps the ties whose names change alike, and undoes the others.
void settle_ties(Merge& merge, const Ties& ties);

}  // namespace ckpt::lora

#pragma once

#include <string>
#include <vector>

#include "model/contents.h"
#include "model/names.h"

// transformers ties a model's head to its embedding if the config says so, and stores only the
// embedding. Which tensors those are is in the model's code, so they are known by their usual
// names.
namespace ckpt {

struct Model;

bool is_head_name(std::string_view name);
/// The table of token embeddings; null unless just one tensor can be that.
const Named* token_embedding(const std::vector<Named>& tensors);

/// Whether the loader fills in a tensor of that name from the embedding, if it is missing.
bool is_implied_by_tie(const Model& model, std::string_view name);
/// The tensors that the loader fills in from the embedding, which the files therefore leave out.
std::vector<std::string> implied_by_ties(const Model& model);

/// Keeps a head that differs from the embedding from being overwritten by it, and warns of one that
/// is missing.
void settle_tie_flag(Model& model, std::vector<Warning>& warnings);

/// The names of those tensors of `other` that `own` lacks, and that its config ties to its
/// embedding.
std::vector<std::string> names_tied_away(const Contents& own, const Contents& other);

}  // namespace ckpt

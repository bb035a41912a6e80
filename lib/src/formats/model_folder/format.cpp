#include "formats/model_folder/format.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "formats/model_folder/model.h"
#include "formats/model_folder/reading.h"
#include "formats/model_folder/target.h"
#include "formats/model_folder/ties.h"
#include "formats/model_folder/writing.h"
#include "formats/safetensors/format.h"
#include "model/flatten.h"

namespace ckpt {
namespace {

// Such a folder is found without this format, and reads as the format of its weights.
Evidence probe_hf(Input& /*input*/) {
  return Evidence::none;
}

Contents read_hf(Input& input) {
  std::optional<Contents> contents = read_model_folder(input.folder(), input.options());
  if (!contents) fail_unsupported("this folder has no weights under a name that loaders look for");
  return std::move(*contents);
}

std::optional<Contents> without_tied_head(const Contents& contents, const WriteRequest& request) {
  const FolderPtr folder = require_model_folder(contents);
  if (is_pipeline(*folder)) return std::nullopt;
  std::vector<Warning> said_later;
  const std::vector<std::string> implied =
      implied_by_ties(describe_model(contents, named_tensors(contents.graph, contents.root), folder,
                                     request.options.config, said_later));
  if (implied.empty()) return std::nullopt;
  Contents fewer = contents;
  std::vector<Named> entries = named_leaves(fewer.graph, fewer.root);
  std::erase_if(entries,
                [&](const Named& each) { return std::ranges::count(implied, each.name) > 0; });
  fewer.root = add_flat_dict(fewer.graph, entries, fewer.root, "hf");
  request.warnings.push_back(
      {"tied-head", implied[0],
       fmt::format("the config ties {} to the embedding, so only that is stored",
                   quote_some(implied))});
  return fewer;
}

}  // namespace

Format hf_format() {
  Abilities abilities = safetensors_format().abilities;
  abilities.structure = Structure::flat_tensors;
  return {.name = "hf",
          .description = "a model's folder, as from_pretrained loads it",
          .footprint = Footprint::folder,
          .folder = model_folder_rules(),
          .abilities = std::move(abilities),
          .options = {Option::metadata, Option::config, Option::companions, Option::max_shard_size},
          .needs_more_than_values = true,
          .probe = probe_hf,
          .read = read_hf,
          .adapt = without_tied_head,
          .write = write_model_folder};
}

}  // namespace ckpt

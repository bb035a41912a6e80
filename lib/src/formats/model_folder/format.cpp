#include "formats/model_folder/format.h"

#include "base/error.h"
#include "formats/model_folder/reading.h"
#include "formats/model_folder/stored_form.h"
#include "formats/model_folder/target.h"
#include "formats/model_folder/writing.h"
#include "formats/safetensors/format.h"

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
          .adapt = as_stored,
          .write = write_model_folder};
}

}  // namespace ckpt

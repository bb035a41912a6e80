#include "formats/model_folder/target.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "formats/common/shards/shards.h"
#include "formats/model_folder/companions.h"
#include "formats/model_folder/layout.h"
#include "storage/path.h"

namespace ckpt {
namespace {

// The companion files that a loader picks up whenever they are there.
std::vector<std::string> usual_companions() {
  std::vector<std::string> names = quantizer_files();
  names.insert(
      names.end(),
      {"adapter_config.json", "added_tokens.json", "chat_template.jinja", "chat_template.json",
       "config.json", "generation_config.json", "merges.txt", "model_config.json",
       "model_index.json", "modules.json", "preprocessor_config.json", "processor_config.json",
       "special_tokens_map.json", "spiece.model", "tokenizer.json", "tokenizer.model",
       "tokenizer_config.json", "vocab.json", "vocab.txt"});
  return names;
}

std::vector<std::string> safetensors_in(const Folder& folder,
                                        std::initializer_list<Library> libraries) {
  std::vector<std::string> files;
  for (const Library library : libraries) {
    Format format;
    format.model_file = safetensors_file_of(library);
    std::ranges::move(sharded_entries(folder, format), std::back_inserter(files));
  }
  return files;
}

std::vector<std::string> entries_of_model(const Folder& folder, const Format& /*format*/) {
  std::vector<std::string> entries =
      safetensors_in(folder, {Library::transformers, Library::diffusers, Library::peft});
  if (entries.empty()) return entries;
  for (std::string& name : usual_companions()) {
    if (folder.has_file(name)) entries.push_back(std::move(name));
  }
  return entries;
}

// Weights in other formats and variants stay: no loader prefers them to the new ones.
Leftovers leftovers_of_model(const Folder& folder, const OutputPlan& plan) {
  std::set<std::string> written;
  std::set<std::string> components;
  for (const PlannedFile& file : plan) {
    written.insert(file.path);
    if (file.path.find('/') != std::string::npos && variant_in_name(base_name(file.path)))
      components.insert(parent_of(file.path));
  }
  Leftovers leftovers;
  const bool is_adapter = written.contains(std::string(safetensors_file_of(Library::peft)));
  leftovers.removed = is_adapter
                          ? safetensors_in(folder, {Library::peft})
                          : safetensors_in(folder, {Library::transformers, Library::diffusers});
  for (const std::string& name : components) {
    if (folder.type(name) != PathType::folder) continue;
    for (const std::string& file :
         safetensors_in(*folder.child(name), {Library::transformers, Library::diffusers}))
      leftovers.removed.push_back(join_path(name, file));
  }
  std::vector<std::string> kept = usual_companions();
  std::erase_if(kept, [&](const std::string& name) {
    return written.contains(name) || !folder.has_file(name);
  });
  if (kept.empty()) return leftovers;
  leftovers.warnings.push_back(
      {"old-companions", folder.path_of(kept[0]),
       fmt::format("{} already has {}, which loaders will use with the new weights; remove what "
                   "belongs to another model",
                   quote(folder.path()), quote_some(kept, 10))});
  return leftovers;
}

}  // namespace

FolderRules model_folder_rules() {
  return {.own_entries = entries_of_model, .shares_folder = true, .leftovers = leftovers_of_model};
}

}  // namespace ckpt

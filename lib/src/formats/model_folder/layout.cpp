#include "formats/model_folder/layout.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "codecs/json.h"
#include "formats/common/shards/shards.h"
#include "model/glob.h"
#include "storage/opened_files.h"
#include "storage/path.h"
#include "storage/remote/address.h"
#include "storage/text_file.h"

namespace ckpt {
namespace {

std::vector<std::string> present_in(const Folder& folder, const std::vector<std::string>& files,
                                    const std::string& variant) {
  std::vector<std::string> present;
  const auto try_name = [&](std::string name) {
    if (std::ranges::count(present, name) == 0 && folder.has_file(name))
      present.push_back(std::move(name));
  };
  for (const std::string& file : files) {
    try_name(in_variant(file, variant));
    // As older releases of diffusers name it.
    if (!variant.empty() && file.ends_with(kIndexSuffix))
      try_name(fmt::format("{}.{}{}", without_suffix(file, kIndexSuffix), variant, kIndexSuffix));
  }
  return present;
}

bool is_plain_weights_name(const std::string& file) {
  return std::ranges::any_of(
      std::initializer_list<Library>{Library::paddlenlp, Library::diffusers, Library::peft},
      [&](Library library) { return std::ranges::count(files_of(library), file) > 0; });
}

}  // namespace

std::string_view name_of(Library library) {
  switch (library) {
    case Library::transformers: return "transformers";
    case Library::paddlenlp: return "PaddleNLP";
    case Library::diffusers: return "diffusers";
    case Library::peft: break;
  }
  return "PEFT";
}

std::vector<std::string> files_of(Library library) {
  switch (library) {
    case Library::transformers:
      return {"model.safetensors", "model.safetensors.index.json", "pytorch_model.bin",
              "pytorch_model.bin.index.json"};
    case Library::paddlenlp:
      return {"model.safetensors.index.json",    "model.safetensors",
              "model_state.pdparams.index.json", "model_state.pdparams",
              "pytorch_model.bin.index.json",    "pytorch_model.bin"};
    case Library::diffusers:
      return {"diffusion_pytorch_model.safetensors.index.json",
              "diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.bin",
              "diffusion_pytorch_model.bin.index.json"};
    case Library::peft: break;
  }
  return {"adapter_model.safetensors", "adapter_model.bin"};
}

std::string_view safetensors_file_of(Library library) {
  if (library == Library::diffusers) return "diffusion_pytorch_model.safetensors";
  return library == Library::peft ? "adapter_model.safetensors" : "model.safetensors";
}

std::string in_variant(std::string file, const std::string& variant) {
  return variant.empty() ? file : file.insert(file.rfind('.'), "." + variant);
}

std::optional<std::string> variant_in_name(std::string_view file) {
  constexpr std::string_view kShardNumber = R"(-?????-of-?????)";
  std::string name(file);
  for (std::size_t at = name.find('-'); at != std::string::npos; at = name.find('-', at + 1)) {
    if (!glob_matches(kShardNumber, name.substr(at, kShardNumber.size()))) continue;
    name.erase(at, kShardNumber.size());
    break;
  }
  if (is_plain_weights_name(name)) return "";
  // Otherwise one of its parts between two dots is the variant.
  for (std::size_t dot = name.find('.'); dot != std::string::npos;) {
    const std::size_t next = name.find('.', dot + 1);
    if (next == std::string::npos) break;
    if (next > dot + 1 && is_plain_weights_name(name.substr(0, dot).append(name, next)))
      return name.substr(dot + 1, next - dot - 1);
    dot = next;
  }
  return std::nullopt;
}

std::vector<std::string> variants_in(const Folder& folder) {
  std::set<std::string> named;
  for (const std::string& name : folder.names()) named.insert(variant_in_name(name).value_or(""));
  std::erase_if(named, [&](const std::string& variant) {
    return variant.empty() || weight_files(folder, variant).empty();
  });
  return {named.begin(), named.end()};
}

bool is_rank_variant(std::string_view variant) {
  return std::ranges::all_of(split(variant, '_'), [](std::string_view part) {
    return (part.starts_with("tp") || part.starts_with("pp")) && parse_integer(part.substr(2));
  });
}

Hints::Hints(const Folder& folder, std::string_view file) {
  const OpenedFiles consulted;  // It is no part of the checkpoint.
  try {
    if (!folder.has_file(file)) return;
    root_ = parse_json(graph_, read_text(*folder.open(file)), RepeatedKeys::keep_all,
                       NonFinite::accept);
  } catch (const Error& error) {
    // A request that fails must not change which weights are read.
    if (error.kind() == ErrorKind::io && is_remote(folder.path())) throw;
    root_ = kAbsent;
  }
}

std::string Hints::text(std::string_view key) const {
  const Value value = graph_.find(root_, key);
  return graph_.is(value, Kind::string) ? std::string(graph_.text(value)) : "";
}

Library library_of(const Folder& folder) {
  const Hints config(folder, kModelConfig);
  if (config.has("_class_name") && config.has("_diffusers_version")) return Library::diffusers;
  if (config.has("paddlenlp_version")) return Library::paddlenlp;
  if (!present_in(folder, files_of(Library::transformers), "").empty())
    return Library::transformers;
  const std::vector<std::string> names = folder.names();
  const auto has_stem = [&](std::string_view stem) {
    return std::ranges::any_of(names, [&](const std::string& name) {
      return name.starts_with(stem) && variant_in_name(name);
    });
  };
  if (has_stem("diffusion_")) return Library::diffusers;
  const bool is_old = !folder.has_file(kModelConfig) && folder.has_file(kOldPaddleConfig);
  return is_old || has_stem("model_state") ? Library::paddlenlp : Library::transformers;
}

bool has_any_config(const Folder& folder) {
  return folder.has_file(kModelConfig) || folder.has_file(kAdapterConfig) ||
         folder.has_file(kPipelineIndex) || folder.has_file(kOldPaddleConfig);
}

std::vector<std::string> weight_files(const Folder& folder, const std::string& variant) {
  if (!variant.empty() && !file_name_problem(variant).empty()) return {};
  const Hints config(folder, kModelConfig);
  std::vector<std::string> files;
  const auto add = [&](Library library) {
    std::ranges::move(files_of(library), std::back_inserter(files));
  };
  if (const std::string named = config.text(kNamedWeights);
      variant.empty() && !named.empty() && stays_inside(named))
    files.push_back(named);
  if (config.has("paddlenlp_version") ||
      (!folder.has_file(kModelConfig) && Hints(folder, kOldPaddleConfig).has("init_class")))
    add(Library::paddlenlp);
  // The usual names need no config, since they are also those of our own shards.
  add(Library::transformers);
  files.emplace_back("model_state.pdparams");
  add(Library::paddlenlp);
  if (folder.has_file(kAdapterConfig)) add(Library::peft);
  if (folder.has_file(kModelConfig) || !variant.empty()) add(Library::diffusers);
  return present_in(folder, files, variant);
}

bool is_pipeline(const Folder& folder) {
  return folder.has_file(kPipelineIndex) && weight_files(folder, "").empty();
}

std::vector<Component> components_in(const Graph& json, Value index) {
  std::vector<Component> components;
  if (!json.is(index, Kind::dict)) return components;
  std::set<std::string_view> seen;
  json.for_each_entry(index, [&](Value key, Value entry) {
    const std::string_view name = json.text(key);
    if (name.starts_with('_') || !json.is(entry, Kind::list) || json.items(entry).size() != 2 ||
        !json.is(json.items(entry)[1], Kind::string))
      return;
    if (!file_name_problem(name).empty())
      fail_damaged("{} has the component {}, which is no folder's name", kPipelineIndex,
                   quote(name));
    const std::string_view type = json.text(json.items(entry)[1]);
    const bool is_helper = std::ranges::any_of(
        std::initializer_list<std::string_view>{"Tokenizer", "Scheduler", "Processor", "Extractor"},
        [&](std::string_view word) { return type.find(word) != std::string_view::npos; });
    if (seen.insert(name).second) components.push_back({std::string(name), !is_helper});
  });
  return components;
}

}  // namespace ckpt

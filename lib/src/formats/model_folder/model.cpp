#include "formats/model_folder/model.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "base/json_writer.h"
#include "base/suggestion.h"
#include "base/text.h"
#include "codecs/json.h"
#include "formats/common/losses.h"
#include "formats/model_folder/reading.h"
#include "storage/opened_files.h"
#include "storage/path.h"
#include "storage/remote/address.h"
#include "storage/text_file.h"

namespace ckpt {
namespace {

bool is_adapter_tensor(const Named& tensor) {
  return tensor.name.starts_with("base_model.model.") || tensor.name == "prompt_embeddings";
}

// PaddleNLP's config is that of transformers, so the weights decide between those two.
Library library_for(const Contents& contents, const Folder& folder, const ModelConfig& config) {
  const Library library = library_of(folder);
  if (library == Library::diffusers) return library;
  if (contents.ported_to != Framework::none)
    return contents.ported_to == Framework::paddle ? Library::paddlenlp : Library::transformers;
  const std::string* label = find_pair(contents.metadata, "format");
  const bool are_paddles =
      contents.framework == Framework::paddle || (label != nullptr && is_paddle_label(*label));
  const bool by_transformers = config.find("transformers_version") != kAbsent;
  if (library == Library::paddlenlp)
    return by_transformers && !are_paddles ? Library::transformers : library;
  return are_paddles && !by_transformers ? Library::paddlenlp : library;
}

std::string json_of_setting(const ModelConfig& config, const std::string& key,
                            const std::string& text) {
  Graph scratch;
  const std::string problem = damage_in([&] { parse_users_json(scratch, text); });
  if (problem.empty()) return text;
  const Graph& graph = config.graph();
  const Value old = config.find(key);
  const bool may_be_text =
      old == kAbsent || graph.is(old, Kind::none) || graph.is(old, Kind::string);
  const std::string lower = lowercase(text);
  const bool is_pythons = lower == "true" || lower == "false" || lower == "none" || lower == "null";
  const bool is_word = !text.empty() && is_utf8(text) &&
                       (std::isalpha(static_cast<unsigned char>(text[0])) != 0 ||
                        text.starts_with('/') || text.starts_with("./") || text.starts_with("../"));
  if (is_word && may_be_text && !is_pythons) return JsonWriter().value(text).finish();
  fail_usage("the value of {} is {}", Setting(Option::config, quote(key)),
             is_pythons ? "not valid JSON: write true, false or null" : problem);
}

void warn_of_new_key(const ModelConfig& config, const std::string& key,
                     std::vector<Warning>& warnings) {
  const std::size_t dot = key.rfind('.');
  const Value dict = dot == std::string::npos ? config.root() : config.find(key.substr(0, dot));
  const Graph& graph = config.graph();
  if (config.find(key) != kAbsent || !graph.is(dict, Kind::dict)) return;
  const std::string_view last = last_part(key);
  const std::size_t most = last.size() >= 6 ? 2 : 1;
  std::string near;
  graph.for_each_entry(dict, [&](Value own, Value) {
    if (near.empty() && edit_distance(last, graph.text(own), most) <= most) near = graph.text(own);
  });
  if (near.empty()) return;
  warnings.push_back({"new-config-key", key,
                      fmt::format("{} is added to the config as a new key; did you mean {}?",
                                  quote(key), quote(near))});
}

// Companion files that are a tokenizer without a config, as a trainer leaves them beside an
// adapter, go with the config that the weights came with.
FolderPtr folder_with_config(const Contents& contents, const std::vector<Named>& tensors,
                             const FolderPtr& folder) {
  if (folder->path() != contents.model_folder || folder->has_file(kModelConfig) ||
      folder->has_file(kOldPaddleConfig) || std::ranges::any_of(tensors, is_adapter_tensor))
    return folder;
  const auto is_of_tokenizer = [](const std::string& name) {
    return name.starts_with("tokenizer");
  };
  const std::string own = own_model_folder(contents);
  return !own.empty() && std::ranges::any_of(folder->names(), is_of_tokenizer)
             ? open_model_folder(contents, own)
             : folder;
}

}  // namespace

bool Model::is_set(std::string_view key) const {
  return std::ranges::any_of(settings, [&](const auto& setting) {
    const std::string& own = setting.first;
    return own.starts_with(key) && (own.size() == key.size() || own[key.size()] == '.');
  });
}

ModelConfig read_config(const Folder& folder, std::string_view file) {
  const std::string path = folder.path_of(file);
  return {path, in_user_file(path, [&] { return read_text(*folder.open(file)); })};
}

void apply_settings(ModelConfig& config, const TextPairs& settings,
                    std::vector<Warning>& warnings) {
  for (const auto& [key, text] : settings) {
    if (!is_utf8(key) || std::ranges::count(split(key, '.'), std::string_view()) > 0)
      fail_usage("{} is not a key", Setting(Option::config, quote(key)));
    warn_of_new_key(config, key, warnings);
    config.set(key, json_of_setting(config, key, text));
  }
}

FolderPtr require_model_folder(const Contents& contents) {
  if (!contents.model_folder.empty()) return open_model_folder(contents, contents.model_folder);
  const std::string around = parent_of(contents.path);
  if (exists_at(contents.path) && folder_at(around)->has_file(kModelConfig)) {
    fail_unsupported("hf needs the model's config, and the one beside {} may be another model's",
                     quote(contents.path),
                     use({{Option::companions, printable(around)}}, "if it is this one's"));
  }
  fail_unsupported("hf needs the model's config.json, and the source has none",
                   use({{Option::companions, "DIR"}}, "to take it from the model's folder"));
}

Model describe_model(const Contents& contents, std::vector<Named> tensors,
                     const FolderPtr& companions, TextPairs settings,
                     std::vector<Warning>& warnings) {
  const FolderPtr folder = folder_with_config(contents, tensors, companions);
  std::string_view file = folder->has_file(kModelConfig) ? kModelConfig : kOldPaddleConfig;
  const bool is_adapter =
      folder->has_file(kAdapterConfig) &&
      (!folder->has_file(file) || std::ranges::any_of(tensors, is_adapter_tensor));
  if (is_adapter) file = kAdapterConfig;
  if (!folder->has_file(file)) {
    fail_unsupported("hf needs the model's config.json, and {} has none", quote(folder->path()),
                     use({{Option::companions, "DIR"}}, "to name a folder that has"));
  }
  const bool is_edited = file == kModelConfig && !contents.edited_config.empty() &&
                         companions->path() == contents.model_folder;
  ModelConfig config = is_edited ? ModelConfig(folder->path_of(file), contents.edited_config)
                                 : read_config(*folder, file);
  apply_settings(config, settings, warnings);
  const Library library = is_adapter ? Library::peft : library_for(contents, *folder, config);
  return {contents,          std::move(tensors), folder, library, std::string(file),
          std::move(config), std::move(settings)};
}

OriginalWeights original_weights(const Model& model) {
  OriginalWeights original;
  const Folder& folder = *model.folder;
  OpenOptions options;
  if (const std::string* variant = find_pair(model.contents.properties, "variant");
      variant != nullptr && !weight_files(folder, *variant).empty())
    options.variant = *variant;
  const std::vector<std::string> files = weight_files(folder, options.variant);
  if (files.empty() || (files[0].starts_with("adapter_") != (model.library == Library::peft)))
    return original;
  try {
    const OpenedFiles opened;
    const std::optional<Contents> contents = read_model_folder(folder, options);
    if (!contents) return original;
    const std::vector<Named> tensors = named_tensors(contents->graph, contents->root);
    for (const Named& each : tensors)
      original.shapes.emplace(each.name, contents->graph.tensor(each.value).view.shape);
    original.dtypes = count_dtypes(contents->graph, tensors, model.library);
    original.is_quantized = std::ranges::any_of(
        tensors, [](const Named& each) { return is_quantization_part(each.name); });
    // Another set's index may have been opened too, just to tell its shards apart.
    for (const std::string& path : opened.paths()) {
      std::string name = base_name(path);
      if (name == files[0] || !name.ends_with(".json")) original.files.push_back(std::move(name));
    }
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::io && is_remote(folder.path())) throw;
    return {};  // They are only a guide, and may be what is left of a download.
  }
  return original;
}

bool is_quantization_part(std::string_view name) {
  const std::string_view last = last_part(name);
  return last.starts_with("weight_scale") || last.ends_with("scale_inv") || last == "scales" ||
         last.ends_with("_scales") || last.ends_with("absmax") || last.ends_with("quant_map") ||
         last == "SCB" || last == "qweight" || last == "qzeros" || last == "weight_packed" ||
         last == "weight_global_scale" || last == "input_scale" || last == "k_scale" ||
         last == "v_scale" || last == "_scale";
}

DTypeCounts count_dtypes(const Graph& graph, const std::vector<Named>& tensors, Library library) {
  DTypeCounts elements;
  for (const Named& each : tensors) {
    const Tensor& view = graph.tensor(each.value).view;
    // NumPy, through which PaddleNLP saves, has no bfloat16.
    const DType dtype =
        library == Library::paddlenlp && view.dtype == DType::uint16 ? DType::bfloat16 : view.dtype;
    const bool loads = dtype == DType::float16 || dtype == DType::bfloat16 ||
                       dtype == DType::float32 || dtype == DType::float64;
    if (loads && !is_quantization_part(each.name)) elements[dtype] += element_count(view.shape);
  }
  return elements;
}

}  // namespace ckpt

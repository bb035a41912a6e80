#include "formats/model_folder/companions.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "codecs/archives/compression.h"
#include "formats/common/unrecognised.h"
#include "formats/model_folder/layout.h"
#include "formats/registry.h"
#include "formats/wrappers/names.h"
#include "model/glob.h"
#include "storage/path.h"

namespace ckpt {
namespace {

bool is_named(std::string_view name, std::initializer_list<std::string_view> globs) {
  return std::ranges::any_of(globs,
                             [&](std::string_view glob) { return glob_matches(glob, name); });
}

bool is_weights_name(std::string_view file) {
  // A folder of Orbax is known by these.
  if (is_named(file, {"_METADATA", "_CHECKPOINT_METADATA", "*.ocdbt"})) return true;
  const std::string name = lowercase(without_compression_suffix(file));
  // Some tokenizers are pickles or `.bin` files.
  if (is_named(name, {"*tokenizer*.pkl", "*tokenizer*.joblib", "*vocab*.pkl", "*vocab*.joblib",
                      "*vocab*.bin", "tokenizer.bin"}))
    return false;
  if (is_model_archive_name(name)) return !is_named(name, {"*tokenizer*", "*vocab*"});
  return has_format_suffix(name) || is_marker_name(name) || is_unreadable_weights_name(name) ||
         is_named(name, {"*.*.index.json", "*.*.index.*.json", "*.metadata", "*.onnx_data",
                         "*.onnx.data", "*.pb", "*.engine", "*.mlmodel", "*.mlpackage", "*.pdmodel",
                         "*.pdiparams.info", "*.ckpt.*", "openvino_*.xml", "pytorch_model_fsdp*"});
}

// Other programs use the suffixes of TensorFlow's index and graph too.
bool goes_with_tensorflow_data(const Folder& folder, const std::string& path) {
  if (!path.ends_with(".index") && !path.ends_with(".meta")) return false;
  const std::string name = base_name(path);
  const std::string data = name.substr(0, name.rfind('.')) + ".data-";
  return std::ranges::any_of(folder.names_in(path.substr(0, path.size() - name.size())),
                             [&](const std::string& each) { return each.starts_with(data); });
}

bool is_state_of_a_trainer(std::string_view name) {
  constexpr std::string_view kFlaxStep = "checkpoint_";
  if (name.starts_with(kFlaxStep) && parse_integer(name.substr(kFlaxStep.size()))) return true;
  return is_named(name,
                  {"trainer_state.json", "checkpoint", "checkpoint-*",
                   "latest_checkpointed_iteration.txt", "global_step*", "latest", "zero_to_fp32.py",
                   "events.out.tfevents.*", "runs", "wandb", "__pycache__"});
}

// It vouches for the old weights.
bool is_our_manifest(const Source& file) {
  constexpr std::uint64_t kStart = 32;
  return read_string(file, 0, std::min(kStart, file.size())).find("\"ckpt_manifest\"") !=
         std::string::npos;
}

// The subfolders of a sentence-transformers model, of which some have small weights of their own.
std::set<std::string> modules_of(const Folder& folder, const std::string& below) {
  const Hints list(folder, below.empty() ? "modules.json" : join_path(below, "modules.json"));
  const Graph& json = list.graph();
  std::set<std::string> paths;
  if (!json.is(list.root(), Kind::list)) return paths;
  for (const Value entry : json.items(list.root())) {
    const Value path = json.find(entry, "path");
    if (json.is(path, Kind::string)) paths.emplace(json.text(path));
  }
  return paths;
}

}  // namespace

void CompanionFiles::take_from(const std::string& below, const std::set<std::string>& settled) {
  const std::set<std::string> modules = modules_of(*folder_, below);
  for (const std::string& name : folder_->names_in(below)) {
    if (settled.contains(name)) continue;
    const std::string path = below.empty() ? name : join_path(below, name);
    if (modules.contains(name) && folder_->type(path) == PathType::folder) {
      take_module(path);
    } else {
      visit(path);
    }
  }
}

void CompanionFiles::take_module(const std::string& path) {
  const bool has_safetensors = folder_->has_file(join_path(path, "model.safetensors"));
  const std::string weights = has_safetensors ? "model.safetensors" : "pytorch_model.bin";
  for (const std::string& name : folder_->names_in(path)) {
    const std::string file = join_path(path, name);
    if (name == weights) {
      files_.push_back({file, PlannedBytes(folder_->open(file))});
    } else {
      visit(file);
    }
  }
}

void CompanionFiles::visit(const std::string& path) {
  const std::string name = base_name(path);
  if (name.starts_with('.') || is_weights_name(name) || is_state_of_a_trainer(name) ||
      goes_with_tensorflow_data(*folder_, path))
    return leave(path);
  switch (folder_->type(path)) {
    case PathType::file: {
      SourcePtr file = folder_->open(path);
      if (is_our_manifest(*file)) return leave(path);
      return files_.push_back({path, PlannedBytes(std::move(file))});
    }
    case PathType::folder:
      // A link may lead to a whole data set, or in a circle.
      if (is_link_to_folder(path) || holds_weights(path)) return leave(path);
      for (const std::string& each : folder_->names_in(path)) visit(join_path(path, each));
      return;
    case PathType::other: return leave(path);
    case PathType::missing:
      throw Error(ErrorKind::usage,
                  "this link leads nowhere, so the model's files are not all there; mend or "
                  "remove it",
                  folder_->path_of(path));
  }
}

bool CompanionFiles::is_link_to_folder(const std::string& path) const {
  const FolderPtr around =
      path.find('/') == std::string::npos ? folder_ : folder_->child(parent_of(path));
  return folder_->child(path)->canonical_path() !=
         join_path(around->canonical_path(), base_name(path));
}

// Then it is another model, or an export of this one, and its other files belong to that.
bool CompanionFiles::holds_weights(const std::string& path) const {
  if (folder_->has_file(join_path(path, "out")) && folder_->has_file(join_path(path, "meta")))
    return true;  // A OneFlow variable.
  return std::ranges::any_of(folder_->names_in(path), [&](const std::string& name) {
    const std::string entry = join_path(path, name);
    if (name.starts_with('.')) return false;
    return is_weights_name(name) || (folder_->type(entry) == PathType::folder &&
                                     !is_link_to_folder(entry) && holds_weights(entry));
  });
}

std::vector<std::string> quantizer_files() {
  return {"hf_quant_config.json", "quant_config.json", "quantization_config.json",
          "quantize_config.json"};
}

}  // namespace ckpt

// The layouts around Keras's HDF5 files: one alone, shards with an index, and a whole model as a
// zip or a folder.
#include "formats/keras/format.h"

#include <set>

#include "base/limits.h"
#include "base/text.h"
#include "codecs/json.h"
#include "formats/common/parts.h"
#include "formats/common/pickled.h"
#include "formats/keras/hdf5/library.h"
#include "formats/keras/weights.h"
#include "model/expect.h"
#include "model/glob.h"
#include "model/tensor.h"
#include "storage/path.h"
#include "storage/text_file.h"

namespace ckpt {
namespace {

constexpr std::string_view kModelWeights = "model.weights.h5";
constexpr std::string_view kModelShards = "model.weights.json";
constexpr std::string_view kModelArrays = "model.weights.npz";
constexpr std::string_view kLayersFile = "config.json";
constexpr std::string_view kVersionFile = "metadata.json";

/// The files of a model, in a folder or a zip.
class ModelFiles {
 public:
  explicit ModelFiles(const Folder& folder) : folder_(&folder) {}
  ModelFiles(const ZipArchive& zip, std::string path) : zip_(&zip), zip_path_(std::move(path)) {}

  bool has(std::string_view name) const {
    return zip_ != nullptr ? zip_->find(name) != nullptr : folder_->has_file(name);
  }
  std::string path_of(std::string_view name) const {
    return zip_ != nullptr ? fmt::format("{}#{}", zip_path_, name) : folder_->path_of(name);
  }
  void require(const std::set<std::string>& names, std::string_view noun) const {
    if (zip_ == nullptr) return require_parts(*folder_, names, noun);
    for (const std::string& name : names) {
      if (!has(name)) fail_damaged("a {} is missing: {}", noun, quote(name));
    }
  }
  SourcePtr open(std::string_view name) {
    opened_.emplace(name);
    return zip_ != nullptr ? zip_->find(name)->data : folder_->open(name);
  }
  std::string text(std::string_view name) {
    if (zip_ != nullptr) {
      zip_->find(name)->require_modest_inflation();
      zip_->find(name)->check();
    }
    return read_text(*open(name));
  }
  bool was_opened(const std::string& name) const { return opened_.contains(name); }

 private:
  const Folder* folder_ = nullptr;
  const ZipArchive* zip_ = nullptr;
  std::string zip_path_;
  std::set<std::string> opened_;
};

std::vector<std::string> add_weights_file(KerasWeights& weights, ModelFiles& files,
                                          std::string_view name) {
  const std::string path = files.path_of(name);
  return in_file(path, [&] { return weights.add_file(files.open(name), path); });
}

// Keras's index lists the group of each layer's variables. That of transformers lists each weight,
// with the model's name in front.
void add_shards(KerasWeights& weights, ModelFiles& files, std::string_view index_name) {
  Graph json;
  std::set<std::string> shards;
  const Value map = in_file(files.path_of(index_name), [&] {
    const Value found =
        expect_dict(json, json.find(parse_json(json, files.text(index_name)), "weight_map"),
                    "the index's \"weight_map\"");
    json.for_each_entry(found, [&](Value, Value value) {
      for (const Value shard :
           json.is(value, Kind::list) ? json.items(value) : std::span<const Value>(&value, 1))
        shards.emplace(expect_string(json, shard, "a shard's name"));
    });
    return found;
  });
  files.require(shards, "shard");
  std::set<std::string, std::less<>> present;
  for (const std::string& shard : shards) {
    for (const std::string& path : add_weights_file(weights, files, shard))
      present.insert({path, path.substr(0, path.rfind('/'))});
  }
  json.for_each_entry(map, [&](Value key, Value) {
    const std::string_view listed = json.text(key);
    if (!present.contains(listed) && !present.contains(listed.substr(listed.find('/') + 1)))
      fail_damaged("the index lists {}, which no shard holds", quote(listed));
  });
  weights.contents().properties.emplace_back("shards", std::to_string(shards.size()));
}

void add_model(KerasWeights& weights, ModelFiles& files) {
  if (files.has(kModelWeights)) {
    add_weights_file(weights, files, kModelWeights);
  } else if (files.has(kModelShards)) {
    add_shards(weights, files, kModelShards);
  } else if (files.has(kModelArrays)) {
    fail_unsupported("this Keras model has its weights as pickled arrays; unpack it, and name {}",
                     kModelArrays);
  } else {
    fail_damaged("the weights are missing: there is no {}", kModelWeights);
  }
  if (!files.has(kLayersFile)) return;
  const std::string path = files.path_of(kLayersFile);
  in_file(path, [&] { weights.add_config(files.text(kLayersFile), path); });
  if (files.has(kVersionFile)) files.open(kVersionFile);  // Keras's version and the date.
}

void warn_of_assets(Contents& contents, const std::vector<std::string>& assets) {
  if (assets.empty()) return;
  contents.warn("assets-not-read", assets[0],
                fmt::format("the model's assets, such as vocabularies, are not read: {}",
                            quote_some(assets)));
}

void add_zipped_model(KerasWeights& weights, const ZipArchive& zip, const std::string& path) {
  ModelFiles files(zip, path);
  add_model(weights, files);
  Contents& contents = weights.contents();
  std::vector<std::string> assets;
  for (const ZipMember& member : zip.members()) {
    if (files.was_opened(member.name) || member.name.ends_with('/')) continue;
    member.name.starts_with("assets/") ? assets.push_back(member.name)
                                       : warn_of_stray(contents, member.name);
  }
  warn_of_assets(contents, assets);
  warn_of_unread_bytes(contents, zip);
  contents.checksums = zip.checksums();
  contents.properties.emplace_back("container", "zip");
}

void add_unzipped_model(KerasWeights& weights, const Folder& folder) {
  ModelFiles files(folder);
  add_model(weights, files);
  if (folder.type("assets") == PathType::folder && !folder.names_in("assets").empty())
    warn_of_assets(weights.contents(), {"assets"});
  // KerasHub keeps a task's head apart from the backbone, in `task.weights.h5`.
  std::vector<std::string> others = folder.names();
  std::erase_if(others, [&](const std::string& name) {
    return name.starts_with('.') || !name.ends_with(".weights.h5") || files.was_opened(name);
  });
  if (others.empty()) return;
  weights.contents().warn(
      "several-checkpoints", others[0],
      fmt::format("other weights in the folder are not read: {}", quote_some(others)));
}

bool is_keras_index(const Input& input) {
  return (input.has_suffix(".weights.json") || input.has_suffix(".h5.index.json")) &&
         input.head().find("\"weight_map\"") != std::string_view::npos;
}

bool has_keras_weights(const ModelFiles& files) {
  return files.has(kModelWeights) || files.has(kModelShards);
}

// Any bytes may come first, up to a power of two. Only a file of such a name is worth the reads.
bool has_user_block(const Input& input) {
  if (!input.is_file() || !(input.has_suffix(".h5") || input.has_suffix(".hdf5"))) return false;
  const Source& file = *input.file();
  for (std::uint64_t at = 512; at <= kMiB && at + hdf5::kMagic.size() <= file.size(); at *= 2) {
    if (read_string(file, at, hdf5::kMagic.size()) == hdf5::kMagic) return true;
  }
  return false;
}

Evidence probe_keras(Input& input) {
  // A model's folder may also have weights under the names that loaders look for, which come first.
  if (input.is_folder()) {
    const ModelFiles files(input.folder());
    const bool found =
        has_keras_weights(files) || (input.has_suffix(".keras") && files.has(kLayersFile));
    return found ? Evidence::suffix : Evidence::none;
  }
  if (input.head().starts_with(hdf5::kMagic) || is_keras_index(input)) return Evidence::content;
  if (input.zip() == nullptr) return has_user_block(input) ? Evidence::suffix : Evidence::none;
  const ModelFiles files(*input.zip(), "");
  const bool found =
      files.has(kLayersFile) &&
      (has_keras_weights(files) || files.has(kModelArrays) || input.has_suffix(".keras"));
  return found ? Evidence::content : Evidence::none;
}

Contents read_keras(Input& input) {
  KerasWeights weights;
  if (input.is_folder()) {
    add_unzipped_model(weights, input.folder());
  } else if (input.zip() != nullptr) {
    add_zipped_model(weights, *input.zip(), input.path());
  } else if (input.is_file() && input.has_suffix(".json")) {
    ModelFiles files(input.neighbours());
    add_shards(weights, files, input.name());
  } else {
    weights.add_file(input.file(), input.path());
    if (glob_matches("*_?????.weights.h5", input.name()) &&
        parse_integer(input.name().substr(input.name().size() - 16, 5))) {
      weights.contents().warn(
          "one-shard", input.name(),
          fmt::format(
              "{} is named as one shard of several; name the .weights.json to read them all",
              quote(input.name())));
    }
  }
  return weights.finish();
}

}  // namespace

Format keras_format() {
  return {.name = "keras",
          .description = "Keras's models and weights, and other HDF5 files",
          .other_suffixes = {".keras", ".h5", ".hdf5", ".weights.json"},
          .abilities = {},
          .probe = probe_keras,
          .read = read_keras};
}

}  // namespace ckpt

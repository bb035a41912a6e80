#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/graph.h"
#include "storage/folder.h"

// The names that the libraries give the files of a model's folder.
namespace ckpt {

enum class Library { transformers, paddlenlp, diffusers, peft };

constexpr std::string_view kModelConfig = "config.json";
constexpr std::string_view kOldPaddleConfig = "model_config.json";
constexpr std::string_view kAdapterConfig = "adapter_config.json";
constexpr std::string_view kPipelineIndex = "model_index.json";
/// The key under which a config names the one file that transformers loads.
constexpr std::string_view kNamedWeights = "transformers_weights";

std::string_view name_of(Library library);
/// Its files of weights and their indexes, in the order in which its loader looks for them.
std::vector<std::string> files_of(Library library);
/// The one of those that is a single safetensors file.
std::string_view safetensors_file_of(Library library);

/// "model.fp16.safetensors" for "model.safetensors". The variant may be empty.
std::string in_variant(std::string file, const std::string& variant);
/// Empty for plain weights; unset unless it is named as a library's weights, shard or index.
std::optional<std::string> variant_in_name(std::string_view file);
/// Those that the folder has, sorted.
std::vector<std::string> variants_in(const Folder& folder);
/// PaddleNLP names a rank where the others name a variant, as in "tp00_pp01".
bool is_rank_variant(std::string_view variant);

/// A JSON file that is only consulted. One that is missing or unreadable says nothing.
class Hints {
 public:
  Hints(const Folder& folder, std::string_view file);

  const Graph& graph() const { return graph_; }
  Value root() const { return root_; }
  bool has(std::string_view key) const { return graph_.find(root_, key) != kAbsent; }
  /// Empty unless it is a string.
  std::string text(std::string_view key) const;

 private:
  Graph graph_;
  Value root_ = kAbsent;
};

/// Whose model it is, as far as its config and its files tell. An adapter beside it does not count.
Library library_of(const Folder& folder);
/// Whether it has the config of a model, an adapter or a pipeline.
bool has_any_config(const Folder& folder);

/// The files of weights and the indexes of one variant that it holds. The first is the one to read.
std::vector<std::string> weight_files(const Folder& folder, const std::string& variant);

/// A subfolder that a pipeline's index names.
struct Component {
  std::string name;
  bool may_have_weights = true;  ///< It is no tokenizer, scheduler or the like.
};

bool is_pipeline(const Folder& folder);
std::vector<Component> components_in(const Graph& json, Value index);

}  // namespace ckpt

#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/common/model_config.h"
#include "formats/format.h"
#include "formats/model_folder/layout.h"
#include "model/names.h"

namespace ckpt {

/// A model or adapter that is to be written: a whole folder's, or one component of a pipeline.
struct Model {
  const Contents& contents;
  std::vector<Named> tensors;  ///< Under the names that its files will have.
  FolderPtr folder;            ///< Where its config lies.
  Library library;
  std::string config_file;
  ModelConfig config;  ///< With the user's settings.
  TextPairs settings;

  const Tensor& view(const Named& tensor) const { return contents.graph.tensor(tensor.value).view; }
  /// Whether the user has set that key, or something in it.
  bool is_set(std::string_view key) const;
};

/// Throws if the folder has no config for such tensors, or if a setting is malformed.
Model describe_model(const Contents& contents, std::vector<Named> tensors,
                     const FolderPtr& companions, TextPairs settings,
                     std::vector<Warning>& warnings);

ModelConfig read_config(const Folder& folder, std::string_view file);
/// A value that is a bare word counts as a string.
void apply_settings(ModelConfig& config, const TextPairs& settings, std::vector<Warning>& warnings);

/// The folder of its config. Throws if it has none.
FolderPtr require_model_folder(const Contents& contents);

/// The number of elements in each of the dtypes that a model can be loaded in.
using DTypeCounts = std::map<DType, std::uint64_t>;
DTypeCounts count_dtypes(const Graph& graph, const std::vector<Named>& tensors, Library library);

/// The weights that lie beside a config, and so show what its loader expects.
struct OriginalWeights {
  std::map<std::string, Shape> shapes;  ///< Empty if there are none that can be read.
  DTypeCounts dtypes;
  bool is_quantized = false;
  std::vector<std::string> files;  ///< That they were read from.
};

OriginalWeights original_weights(const Model& model);

/// Whether the name is that of a scale or another part of a quantized weight.
bool is_quantization_part(std::string_view name);

}  // namespace ckpt

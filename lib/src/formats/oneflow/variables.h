#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "formats/format.h"
#include "formats/oneflow/spec.h"
#include "model/names.h"

// The variable folder, `out` beside `meta`, which all of OneFlow's folder layouts are made of.
namespace ckpt {

constexpr std::string_view kSnapshotDone = "snapshot_done";
constexpr std::string_view kPickledData = "pickled_data";
constexpr std::string_view kGraphProgram = "model.mlir";
constexpr std::string_view kEmbeddingOptions = "one_embedding_options.json";

bool is_variable_folder(const Folder& root, const std::string& name);

class VariableReader {
 public:
  VariableReader(const Input& input, Contents& contents);

  /// Describes a variable that may have no `meta`, unless the user's spec does.
  void assume(const std::string& name, VariableMeta meta) {
    assumed_.emplace(name, std::move(meta));
  }

  /// `folder` is relative to the checkpoint; empty for the checkpoint itself.
  TensorNode read(const std::string& folder);
  /// Reads every variable into a flat dict, and warns of all else but `expected`.
  Value read_all(const std::set<std::string_view>& expected);

 private:
  const VariableMeta& meta_in(const std::string& path);
  TensorNode read_with_meta(const std::string& folder);
  TensorNode read_without_meta(const std::string& name, SourcePtr data);

  const Folder& root_;
  Contents& contents_;
  Spec spec_;
  Spec assumed_;
  std::map<std::string, VariableMeta> parsed_;  // Most variables share their text with others.
};

/// OneFlow saves bfloat16 widened to float32. This is the original, as a view of that.
Tensor narrowed_to_bfloat16(Tensor widened);

class VariableWriter {
 public:
  explicit VariableWriter(const WriteRequest& request) : request_(request) {}
  void add(const std::string& folder, const Tensor& tensor);
  /// Adds the file that completes the checkpoint.
  OutputPlan finish(std::string_view name, PlannedBytes content);

 private:
  const WriteRequest& request_;
  OutputPlan plan_;
  std::map<std::pair<DType, Shape>, std::string> texts_;
  std::set<DType> warned_of_;
};

/// Those of all three layouts, any of which may replace another.
FolderRules oneflow_folder_rules(std::string_view marker);

}  // namespace ckpt

#pragma once

#include <memory>
#include <set>
#include <string>
#include <string_view>

#include "formats/tensorflow/flat_values.h"
#include "sources/inflated.h"

namespace ckpt {

/// `keras_config_imports` for the configs in an HDF5 file.
std::set<std::string> keras_file_imports(const Source& file);

/// Gathers the datasets of one or more HDF5 files, and what their configs say.
class KerasWeights {
 public:
  KerasWeights() : values_(contents_) {}

  /// Returns the paths of its datasets.
  std::vector<std::string> add_file(const SourcePtr& file, const std::string& path);
  /// The JSON of the model's layers, which counts as its program.
  void add_config(std::string_view json, const std::string& path);
  Contents& contents() { return contents_; }
  Contents finish();

 private:
  Contents contents_;
  FlatValues values_;
  std::shared_ptr<InflationSpool> spool_ = std::make_shared<InflationSpool>();
  std::set<std::string> imports_;
  std::vector<std::string> guessed_;
  std::vector<std::string> attributes_left_;
};

}  // namespace ckpt

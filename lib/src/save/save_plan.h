#pragma once

#include <optional>
#include <string>

#include "formats/format.h"

namespace ckpt {

/// What a save would write: the format, the checkpoint as that format needs it, and the files.
class SavePlan {
 public:
  /// Chooses the format, and refuses options that do not go with it.
  SavePlan(const Contents& source, const std::string& path, const SaveOptions& options);
  SavePlan(const SavePlan&) = delete;
  SavePlan& operator=(const SavePlan&) = delete;

  /// Lays out the files, or throws why the format cannot hold the checkpoint.
  void make(const std::string& name, const Folder* neighbours, const Runtime& runtime);

  /// Adds the warnings that only reading all the data gives. Every rank of a rank group must call
  /// it.
  void warn_of_data(const Runtime& runtime);

  /// Leaves the files with just their paths and sizes, to make room for reading them back.
  void free_file_contents();

  const Format& format() const { return format_; }
  bool is_sharded() const { return sharded_; }
  const Contents& contents() const { return *contents_; }
  const OutputPlan& files() const { return files_; }
  SaveReport& report() { return report_; }

 private:
  Contents& own_copy();
  void adapt(const WriteRequest& request);
  void drop_unwanted_arrays();
  void count_tensors();

  const Contents* contents_;
  std::optional<Contents> changed_;
  const SaveOptions& options_;
  Format format_;
  bool sharded_;
  OutputPlan files_;
  SaveReport report_;
};

}  // namespace ckpt

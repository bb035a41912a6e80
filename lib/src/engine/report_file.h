#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "storage/staging.h"

namespace ckpt {

/// A manifest or report to be, which is committed like a checkpoint.
class ReportFile {
 public:
  /// `path` is the result of `target_path`.
  ReportFile(std::string path, bool flush);

  const std::string& path() const { return path_; }
  void stage(std::string_view text);
  std::vector<Warning> commit();

 private:
  std::string path_;
  Change change_;
  std::unique_ptr<Staging> staging_;
  std::unique_ptr<OutputFolder> output_;
};

}  // namespace ckpt

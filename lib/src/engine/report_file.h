#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "storage/local/commit/transaction.h"

namespace ckpt {

/// A manifest or report to be, which is committed like a checkpoint.
class ReportFile {
 public:
  /// `path` is the result of `write_path`.
  ReportFile(std::string path, bool flush);

  const std::string& path() const { return path_; }
  void stage(std::string_view text);
  std::vector<Warning> commit();

 private:
  std::string path_;
  bool flush_;
  Transaction transaction_;
  std::uint64_t size_ = 0;
};

}  // namespace ckpt

#pragma once

#include <string>
#include <vector>

namespace ckpt {

/// Lists the files that this thread opens with `open_file` while it lives. That tells which files
/// a reader took in, whatever its format. One that is made inside another hides them from it.
class OpenedFiles {
 public:
  OpenedFiles();
  OpenedFiles(const OpenedFiles&) = delete;
  OpenedFiles& operator=(const OpenedFiles&) = delete;
  ~OpenedFiles();

  static void note(const std::string& path);
  const std::vector<std::string>& paths() const { return paths_; }

 private:
  OpenedFiles* outer_;
  std::vector<std::string> paths_;
};

}  // namespace ckpt

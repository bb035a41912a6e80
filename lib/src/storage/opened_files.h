#pragma once

#include <string>
#include <vector>

#include "storage/folder.h"

namespace ckpt {

/// Lists the files that this thread opens through a `Folder` while it lives. That tells which files
/// a reader took in, whatever its format. One that is made inside another hides them from it.
class OpenedFiles {
 public:
  OpenedFiles();
  OpenedFiles(const OpenedFiles&) = delete;
  OpenedFiles& operator=(const OpenedFiles&) = delete;
  ~OpenedFiles();

  static void note(const Folder& folder, std::string_view relative);
  /// Those that another thread opened on behalf of this one.
  static void note_all(const std::vector<std::string>& paths);
  /// Tells the one around it of the files after all.
  void pass_on() const;
  const std::vector<std::string>& paths() const { return paths_; }

 private:
  OpenedFiles* outer_;
  std::vector<std::string> paths_;
};

}  // namespace ckpt

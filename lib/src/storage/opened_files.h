#pragma once

#include <string>
#include <vector>

#include "ckpt/error.h"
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

/// Calls `read`. If what it finds is not supported, its files do not count as taken in, so that a
/// check of the folder goes on to judge each on its own.
template <class Read>
auto read_or_disown(Read&& read) {
  const OpenedFiles opened;
  try {
    auto result = read();
    opened.pass_on();
    return result;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unsupported) opened.pass_on();
    throw;
  }
}

}  // namespace ckpt

#pragma once

#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/tensor.h"
#include "storage/local/entries.h"

namespace ckpt {

/// A folder as its last committed save left it: a journal counts as applied, and the hidden files
/// of saves are not there.
class FolderView {
 public:
  /// `real_path` is where the folder is now, if a journal in its parent has yet to move it.
  explicit FolderView(std::string path, std::string real_path = {});
  /// For a folder that may itself be a checkpoint, and so be filled by a journal in its parent.
  static FolderView of_checkpoint(std::string path, std::string real_path = {});

  const std::string& path() const { return path_; }
  /// Where an entry, or a path below one, really is.
  std::string locate(std::string_view relative) const;
  PathType type(std::string_view relative) const { return path_type(locate(relative)); }
  bool has_file(std::string_view relative) const { return type(relative) == PathType::file; }
  /// Throws a "damaged" error that names those which are missing or lie outside, each a `noun`.
  void require_files(const std::set<std::string>& files, std::string_view noun) const;
  /// Throws a "damaged" error if a journal for entries that start so has lost some of its files.
  void require_whole(std::string_view prefix) const;
  SourcePtr open(std::string_view relative) const;
  /// Sorted.
  std::vector<std::string> names() const;

 private:
  struct Pending;

  std::string path_;
  std::string real_path_;
  std::vector<std::shared_ptr<const Pending>> pending_;
};

}  // namespace ckpt

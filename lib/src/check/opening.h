#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "ckpt/io.h"
#include "storage/location.h"

namespace ckpt {

/// An attempt to open a path, and the files that its reader took in.
class Opening {
 public:
  /// `archive`: the one that the path leads into, if any.
  Opening(std::string path, const OpenOptions& options, FolderPtr archive = {});

  bool failed_as(ErrorKind kind) const { return error && error->kind() == kind; }
  /// No format claimed the folder, though there may be checkpoints in it.
  bool found_nothing() const { return failed_as(ErrorKind::unsupported) && taken.empty(); }
  /// The files of a folder that were not taken in. A subfolder with only such files is one entry.
  std::vector<std::string> other_files() const;

  std::optional<Checkpoint> checkpoint;
  std::optional<Error> error;
  std::set<std::string> taken;  ///< Each is a `normal_path`.

 private:
  std::string path_;
  FolderPtr archive_;
  bool took_all_ = false;
};

/// `resolve`, or its like for a path that leads into `archive`.
Location resolve_in(const FolderPtr& archive, const std::string& path);

/// The paths of all that is in a folder and not in `taken`, as for `Opening::other_files`.
std::vector<std::string> entries_in(const Folder& folder, const std::set<std::string>& taken = {});

}  // namespace ckpt

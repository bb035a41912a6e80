#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "ckpt/io.h"

namespace ckpt {

/// An attempt to open a path, and the files that its reader took in.
class Opening {
 public:
  Opening(std::string path, const OpenOptions& options);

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
  bool took_all_ = false;
};

/// The paths of all that is in a folder.
std::vector<std::string> entries_in(const std::string& path);

}  // namespace ckpt

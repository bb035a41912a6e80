#pragma once

#include <optional>
#include <string>

#include "storage/local/permissions.h"
#include "storage/staging.h"

namespace ckpt {

/// The permissions that a new checkpoint takes over from the one that it replaces. Each file and
/// folder gets those of its namesake, or else those of the most private old one.
class Inheritance {
 public:
  Inheritance() = default;
  /// The old checkpoint is what `change` replaces or removes in `folder`.
  Inheritance(std::string folder, const Change& change);

  bool is_private() const { return file_ && file_->is_private(); }
  /// `staged` is the folder that holds the files.
  void pass_on(const std::vector<StagedFile>& files, const std::string& staged) const;

 private:
  std::string folder_;
  std::optional<Permissions> file_;
  std::optional<Permissions> subfolder_;
};

}  // namespace ckpt

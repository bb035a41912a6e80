#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "storage/folder.h"

namespace ckpt {

constexpr std::string_view kStagingPrefix = ".ckpt-tmp-";
constexpr std::string_view kJournalName = ".ckpt-journal";

/// A change to a folder that takes several renames. Once the journal is in the folder the change
/// counts as made: readers look through it, and the next save completes it. Its entries are names,
/// or paths below them where folders cannot be renamed.
struct Journal {
  std::string staging;                ///< Its `new` holds what is not yet in place.
  std::vector<std::string> installs;  ///< In the order of renaming.
  std::vector<std::string> removals;

  struct Progress {
    std::size_t installs = 0;  ///< How many have been begun.
    int refusal = 0;           ///< The errno that made it move an old folder file by file.
    bool has_lost_files = false;
  };

  std::string serialize() const;
  /// Unset if the folder has none.
  static std::optional<Journal> load(const std::string& folder);

  /// How far its owner has come, going by what is on disk.
  Progress progress_in(const std::string& folder) const;
  /// Does the renames that are still to do. What they displace goes to the staging folder's `old`.
  void apply(const std::string& folder, Progress& progress) const;
  /// Takes back the renames of an `apply` that came so far.
  void undo(const std::string& folder, const Progress& progress) const;
};

[[noreturn]] void fail_lost(const std::string& path);

}  // namespace ckpt

#pragma once

#include <optional>
#include <string>

#include "storage/folder.h"
#include "storage/journal_record.h"

namespace ckpt {

/// A journal on a disk, whose steps are renames.
struct Journal : JournalRecord {
  struct Progress {
    std::size_t installs = 0;  ///< How many have been begun.
    int refusal = 0;           ///< The errno that made it move an old folder file by file.
    bool has_lost_files = false;
  };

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

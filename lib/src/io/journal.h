#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ckpt {

/// Everything that a save keeps beside its target starts with this.
constexpr std::string_view kHiddenPrefix = ".ckpt-";
constexpr std::string_view kStagingPrefix = ".ckpt-tmp-";
constexpr std::string_view kJournalName = ".ckpt-journal";

/// A change to a folder that takes several renames. Once the journal is in the folder the change
/// counts as made: readers look through it, and the next save completes it.
struct Journal {
  std::string staging;                ///< Its `new` holds what is not yet in place.
  std::vector<std::string> installs;  ///< In the order of renaming.
  std::vector<std::string> removals;

  std::string serialize() const;
  /// Unset if the folder has none.
  static std::optional<Journal> load(const std::string& folder);

  /// Does the renames that are still to do. What they displace goes to the staging folder's `old`.
  void apply(const std::string& folder) const;
  /// Takes back the renames of a failed `apply`.
  void undo(const std::string& folder) const;
};

}  // namespace ckpt

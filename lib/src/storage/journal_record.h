#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ckpt {

constexpr std::string_view kStagingPrefix = ".ckpt-tmp-";
constexpr std::string_view kJournalName = ".ckpt-journal";

/// A change to a folder that takes several steps. Once the journal is in the folder the change
/// counts as made: readers look through it, and the next save completes it. Its entries are names,
/// or paths below them.
struct JournalRecord {
  std::string staging;                ///< Its `new` holds what is not yet in place.
  std::vector<std::string> installs;  ///< In the order in which they are put in place.
  std::vector<std::string> removals;

  std::string serialize() const;
  static JournalRecord parse(std::string_view text);
};

}  // namespace ckpt

#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "io/staging.h"

namespace ckpt {

struct Change {
  std::vector<std::string> installs;  ///< Staged entries; the last one is put in place last.
  std::vector<std::string> removals;  ///< Entries of the folder that go.
  bool replace = false;               ///< Whether an install may take the place of something.
};

/// Changes entries of one folder all at once. Whenever the process dies, a `FolderView` shows the
/// old entries or the new ones; if one rename does the change, so does every other program's view.
class Transaction {
 public:
  /// Makes the folder if need be, and clears up after saves that were killed there.
  Transaction(const std::string& folder, bool flush);

  /// The folder in which to prepare the new entries, under their final names.
  const std::string& staged() const { return staged_; }
  void commit(const Change& change);

 private:
  bool commit_with_one_rename(const std::string& name, bool replace) const;
  void commit_with_journal(const Change& change);
  void refuse_existing(const Change& change) const;
  void flush(const std::string& folder) const;

  std::string folder_;
  bool flush_;
  StagingFolder staging_;
  std::string staged_;
};

[[noreturn]] void fail_target_exists(const std::string& path);

}  // namespace ckpt

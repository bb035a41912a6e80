#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/error.h"
#include "storage/local/commit/journal.h"
#include "storage/local/commit/staging_folder.h"
#include "storage/local/permissions.h"
#include "storage/staging.h"

namespace ckpt {

/// Changes entries of one folder all at once. Whenever the process dies, a `LocalFolder` shows the
/// old entries or the new ones; if one rename does the change, so does every other program's view.
class Transaction {
 public:
  /// Makes the folder if need be, and clears up after saves that were killed there. `runtime` can
  /// cancel a wait for another save.
  Transaction(const std::string& folder, bool flush, const Runtime& runtime = {});
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction();

  /// The folder in which to prepare the new entries, under their final names.
  const std::string& staged() const { return staged_; }
  /// Keeps other users out of that folder, for entries that get their permissions later.
  void make_private();
  /// Keeps other commits of several renames away, for a change that depends on what is there now.
  void reserve();
  /// Warns if the file system had no atomic way.
  std::vector<Warning> commit(const Change& change);

 private:
  bool commit_with_one_rename(const Change& change) const;
  int commit_with_journal(const Change& change, bool file_by_file);
  int refusal_of_staged_folders(const Change& change) const;
  void record(const Journal& journal);
  void drop_journal() noexcept;
  void require_staged(const Change& change) const;
  void refuse_existing(const Change& change) const;
  void flush(const std::string& folder) const;

  std::string folder_;
  bool flush_;
  Runtime runtime_;
  StagingFolder staging_;
  std::string staged_;
  std::optional<Permissions> public_permissions_;
  bool has_journal_ = false;  // The folder's journal is ours, and is not needed if we stop now.
};

}  // namespace ckpt

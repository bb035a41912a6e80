#pragma once

#include <string>
#include <vector>

#include "storage/local/file_lock.h"

namespace ckpt {

/// What the owner of a staging folder holds, which tells it from one that a killed process left.
struct StagingLock {
  FileLock file;    ///< In the folder. Only this reaches other machines.
  FileLock folder;  ///< All that earlier releases know.
};

/// A hidden folder in which outputs are prepared. It goes with all it holds, and with any parent
/// that was made for it and is still empty.
class StagingFolder {
 public:
  explicit StagingFolder(const std::string& parent);
  StagingFolder(const StagingFolder&) = delete;
  StagingFolder& operator=(const StagingFolder&) = delete;
  ~StagingFolder();

  const std::string& path() const { return path_; }
  const std::vector<std::string>& new_parents() const { return new_parents_; }
  /// Leaves it on disk, for a journal that still needs it.
  void abandon() { abandoned_ = true; }

 private:
  bool try_create(const std::string& parent);
  void discard();

  std::string path_;
  std::vector<std::string> new_parents_;
  StagingLock lock_;
  bool abandoned_ = false;
};

/// Completes the commit of a killed save in `folder`, and removes what killed saves left there.
void sweep(const std::string& folder, const Runtime& runtime = {});

/// Returns once the journal now in `folder`, if any, has been completed by its owner or by us.
void await_journal(const std::string& folder, const Runtime& runtime = {});

}  // namespace ckpt

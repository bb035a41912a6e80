#pragma once

#include <string>
#include <vector>

#include "io/descriptor.h"

namespace ckpt {

/// A hidden folder in which outputs are prepared. Its owner holds a lock on it, which tells it from
/// one that a killed process left. It goes with all it holds, and with any parent that was made for
/// it and is still empty.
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
  void clean_up();

  std::string path_;
  std::vector<std::string> new_parents_;
  Descriptor lock_;
  bool abandoned_ = false;
};

/// Completes the commit of a killed save in `folder`, and removes what killed saves left there.
void sweep(const std::string& folder);

/// Returns once the journal now in `folder`, if any, has been completed by its owner or by us.
void await_journal(const std::string& folder);

}  // namespace ckpt

#pragma once

#include <vector>

#include "storage/remote/commit/lease.h"
#include "storage/remote/commit/objects.h"
#include "storage/run_store.h"

namespace ckpt {

/// What stands for the inode number of an object with that mark. 0 if it has none.
std::uint64_t inode_for(std::string_view writer);

/// The objects of one checkpoint in a run, at one moment.
class CheckpointObjects {
 public:
  CheckpointObjects(Home run, RunFiles files);

  /// Not counting those that saves keep in its folder.
  bool empty() const { return objects_.empty(); }
  bool has_hidden_objects() const { return has_hidden_; }
  /// Whether each has the mark of the checkpoint's save, and is no newer than `then`.
  bool are_untouched(WallTime then) const;
  bool are_older_than(WallTime then) const;
  /// As `RunStore::remove`. Throws if they are no longer as they were.
  void remove(Lease& lease, bool& begun) const;

 private:
  void add_folder(const std::string& prefix);
  bool have_our_mark(const std::vector<ObjectInfo>& objects) const;
  bool is_current() const;

  Home run_;
  RunFiles files_;
  std::vector<ObjectInfo> objects_;
  bool has_hidden_ = false;
  bool has_journal_ = false;
};

}  // namespace ckpt

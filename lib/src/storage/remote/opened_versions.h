#pragma once

#include <memory>
#include <string>

#include "runtime/rank_group.h"
#include "storage/remote/object_store.h"

// Each rank pins what it opens by itself. Two may still pin different things: a branch moves, an
// object is replaced, or one URL leads two machines to different copies.

namespace ckpt {

/// Tells this thread's job which version of a file it has opened.
void note_version(const std::string& url, const ObjectInfo& object);
/// Likewise, which commit it takes a repository's revision to be.
void note_commit(const std::string& revision, const std::string& commit);

/// Watches the remote files that this thread's job opens while it lives.
class OpenedVersions {
 public:
  struct Notes;

  OpenedVersions();
  OpenedVersions(const OpenedVersions&) = delete;
  OpenedVersions& operator=(const OpenedVersions&) = delete;
  ~OpenedVersions();

  /// All ranks call it. It throws if two have different commits of one revision, or if they were
  /// to open the `same_files` and have other versions. The error then names `path`.
  void require_agreement(RankGroup& ranks, bool same_files, const std::string& path) const;

 private:
  std::shared_ptr<Notes> notes_;
};

}  // namespace ckpt

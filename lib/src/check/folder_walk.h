#pragma once

#include <set>
#include <string>
#include <vector>

#include "check/opening.h"
#include "ckpt/verify.h"
#include "storage/location.h"

namespace ckpt {

struct Contents;

/// Goes through files and folders. Each is a checkpoint, what is left of one, or is skipped with a
/// reason. Only one checkpoint is open at a time.
class FolderWalk {
 public:
  using Paths = std::vector<std::string>;

  FolderWalk(bool allow_unfinished, const Runtime& runtime);
  FolderWalk(const FolderWalk&) = delete;
  FolderWalk& operator=(const FolderWalk&) = delete;
  virtual ~FolderWalk() = default;

  /// `alone`: they are all that their folder has, and it is not itself a checkpoint.
  void visit(Paths paths, bool alone);
  /// Visits what an archive has beside the files in `taken`.
  void visit_archive(FolderPtr archive, const std::set<std::string>& taken);
  /// At the end.
  void list_skipped(VerifyReport& report);

 protected:
  /// `opening` has a checkpoint.
  virtual void judge(const std::string& path, const Opening& opening) = 0;
  /// The finding's message has the path already.
  virtual void flaw(const std::string& path, Finding finding) = 0;
  /// If not, the files of a folder that a reader has claimed are visited one by one.
  virtual bool stands_for_checkpoint(const Location& /*folder*/, const Opening& /*opening*/) {
    return true;
  }
  /// Likewise if this returns, after an I/O error.
  virtual void cannot_open(const Location& /*folder*/, const Opening& opening) {
    throw Error(opening.error.value());
  }
  virtual void visit_entry(const Location& location);
  virtual void visit_folder(const Location& location);
  virtual void visit_file(const Location& location);

  /// `matters`: it may well hold tensors.
  void skip(const std::string& path, std::string reason, bool matters = false);

  OpenOptions open_options_;
  Runtime runtime_;
  std::set<std::string> taken_;  ///< As in `Opening`.
  std::set<std::string> named_;  ///< By the user, so they are visited even if they are hidden.

 private:
  struct Skipped {
    UncheckedFile file;
    bool matters = false;
  };

  void require_every_rank(const Location& location, const Contents& contents);

  FolderPtr archive_;  // While the paths lead into one.
  std::set<std::string> visited_;
  std::set<std::string> rank_sets_;
  std::vector<Skipped> skipped_;
};

/// Passes on those of a reader's warnings that say that it did not read everything.
void add_warnings_on_wholeness(const std::string& path, const Checkpoint& checkpoint,
                               std::vector<Warning>& warnings);

}  // namespace ckpt

#include "io/staging.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <random>

#include "io/file_system.h"
#include "io/folders.h"
#include "io/journal.h"
#include "io/path.h"
#include "model/error.h"

namespace ckpt {
namespace {

Descriptor open_folder(const std::string& path) {
  return {file_system().open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW), path};
}

// The caller has locked `staging`, or it is gone, so its owner is dead.
void finish_for_dead_owner(const std::string& folder, const std::string& staging) {
  const auto journal = Journal::load(folder);
  if (journal && journal->staging == staging) {
    if (entry_exists(join_path(folder, staging))) journal->apply(folder);
    flush_folder(folder);
    const std::string path = join_path(folder, kJournalName);
    if (file_system().remove(path) != 0 && errno != ENOENT) fail_system("remove", path, errno);
    flush_folder(folder);
  }
  remove_tree(join_path(folder, staging));
}

}  // namespace

StagingFolder::StagingFolder(const std::string& parent) {
  try {
    constexpr int kTries = 100;
    for (int i = 0; i < kTries; ++i) {
      if (try_create(parent)) return;
    }
    fail_system("write in it", parent, EAGAIN);
  } catch (...) {
    clean_up();
    throw;
  }
}

// False when another process got in between: it removed the parent, or swept the new folder.
bool StagingFolder::try_create(const std::string& parent) {
  for (std::string& made : make_folders(parent)) new_parents_.push_back(std::move(made));
  std::random_device random;
  const std::string path =
      join_path(parent, fmt::format("{}{:08x}{:08x}", kStagingPrefix, random(), random()));
  if (file_system().make_folder(path) == 0) {
    path_ = path;
    lock_ = open_folder(path);
    if (lock_.is_open()) {
      // Where there are no locks, nobody can take one to sweep either.
      ::flock(lock_.number(), LOCK_EX);
      return entry_exists(path);
    }
  }
  if (errno == ENOENT) return false;
  fail_system("write in it", parent, errno);
}

StagingFolder::~StagingFolder() {
  if (!abandoned_) clean_up();
  // Closing would not do: a child that was forked meanwhile shares the lock.
  ::flock(lock_.number(), LOCK_UN);
}

void StagingFolder::clean_up() {
  if (!path_.empty()) remove_tree(path_);
  for (std::size_t i = new_parents_.size(); i-- > 0;) ::rmdir(new_parents_[i].c_str());
}

void sweep(const std::string& folder) {
  if (::access(folder.c_str(), R_OK | W_OK) != 0 || path_type(folder) != PathType::folder) return;
  for (const std::string& name : list_folder(folder)) {
    if (name == kJournalName) await_journal(folder);
    if (!name.starts_with(kStagingPrefix) || is_a_strangers(join_path(folder, name))) continue;
    const Descriptor staging = open_folder(join_path(folder, name));
    if (staging.is_open() && ::flock(staging.number(), LOCK_EX | LOCK_NB) == 0) {
      finish_for_dead_owner(folder, name);
    }
  }
}

void await_journal(const std::string& folder) {
  const auto journal = Journal::load(folder);
  if (!journal) return;
  const std::string path = join_path(folder, journal->staging);
  const Descriptor staging = open_folder(path);
  if (!staging.is_open() && errno != ENOENT) fail_system("open", path, errno);
  if (staging.is_open() && ::flock(staging.number(), LOCK_EX) != 0 && errno == EINTR) {
    fail_system("wait for another save", folder, errno);
  }
  finish_for_dead_owner(folder, journal->staging);
}

}  // namespace ckpt

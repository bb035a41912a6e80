#include "storage/local/commit/staging_folder.h"

#include <fcntl.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <ctime>
#include <fstream>
#include <thread>

#include "base/bytes.h"
#include "base/crc32.h"
#include "base/entropy.h"
#include "base/error.h"
#include "base/text.h"
#include "runtime/workers.h"
#include "storage/local/commit/journal.h"
#include "storage/local/entries.h"
#include "storage/local/file_status.h"
#include "storage/local/file_system.h"
#include "storage/path.h"

namespace ckpt {
namespace {

using namespace std::chrono_literals;
using Mode = FileLock::Mode;

constexpr std::string_view kLockName = "lock";

// Where no lock can tell whether a save is alive, time has to.
constexpr std::chrono::seconds kLongestSave = 24h;
constexpr std::chrono::seconds kLongestCommit = 1h;
constexpr std::chrono::seconds kLongestRename = 2min;

// The start of the names that are made by processes which we can see.
std::string own_machines_prefix() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  utsname host{};
  ::uname(&host);
  FileStatus processes{};
  retrying([&] { return ::stat("/proc/self/ns/pid", &processes); });
  const std::string machine = fmt::format("{} {} {}", host.nodename, boot, processes.st_ino);
  return fmt::format("{}{:08x}-", kStagingPrefix, crc32_of(bytes_of(machine)));
}

std::string new_staging_name() {
  return fmt::format("{}{}-{:08x}", own_machines_prefix(), ::getpid(), random_number() >> 32);
}

bool is_older_than(const std::string& path, std::chrono::seconds age) {
  const auto status = status_of_entry(path);
  return status && std::time(nullptr) - status->st_mtime > age.count();
}

// The file is made by whoever comes first, so that no moment passes in which there is none to hold.
// If it is not open afterwards, `errno` says why.
StagingLock open_lock(const std::string& staging) {
  StagingLock lock;
  Descriptor folder(file_system().open(staging, O_RDONLY | O_DIRECTORY | O_NOFOLLOW), staging);
  if (!folder.is_open()) return lock;
  lock.folder = FileLock(std::move(folder));
  const std::string path = join_path(staging, kLockName);
  lock.file = FileLock({file_system().open_lock(path), path});
  return lock;
}

// Whether the owner is certainly dead, given how our attempt at its lock went.
bool is_ownerless(const std::string& name, const StagingLock& lock, Locked locked) {
  if (locked == Locked::yes && lock.file.reaches_other_machines()) return true;
  const std::string prefix = own_machines_prefix();
  if (!name.starts_with(prefix)) return false;
  if (locked == Locked::yes) return true;
  const auto process = parse_integer(split(std::string_view(name).substr(prefix.size()), '-')[0]);
  return process && *process > 0 && ::kill(static_cast<pid_t>(*process), 0) != 0 && errno == ESRCH;
}

// The lock goes last, and is closed before the folder goes: NFS keeps a file that is still open.
void remove_staging(const std::string& path, StagingLock& lock) noexcept {
  try {
    for (const std::string& name : list_folder(path)) {
      if (name != kLockName) remove_tree(join_path(path, name));
    }
    file_system().remove(join_path(path, kLockName));
  } catch (const std::exception&) {
    return;  // A later save sweeps it up.
  }
  lock = {};
  file_system().remove(path);
}

void complete(const Journal& journal, const std::string& folder) {
  if (entry_exists(join_path(folder, journal.staging))) {
    Journal::Progress progress = journal.progress_in(folder);
    progress.has_lost_files ? journal.undo(folder, progress) : journal.apply(folder, progress);
  }
  flush_folder(folder);
  const std::string path = join_path(folder, kJournalName);
  if (file_system().remove(path) != 0 && errno != ENOENT) fail_system("remove", path, errno);
  flush_folder(folder);
}

std::optional<Journal> journal_of(const std::string& folder, const std::string& staging) {
  auto journal = Journal::load(folder);
  return journal && journal->staging == staging ? journal : std::nullopt;
}

void finish_for_dead_owner(const std::string& folder, const std::string& name, StagingLock& lock) {
  if (const auto journal = journal_of(folder, name)) complete(*journal, folder);
  // Should the lock have misled us, its owner finds the whole folder gone and not a part of it.
  const std::string path = join_path(folder, name);
  const std::string taken = join_path(folder, new_staging_name());
  if (file_system().rename(path, taken, 0) != 0) return remove_staging(path, lock);
  if (journal_of(folder, name)) {
    file_system().rename(taken, path, 0);
  } else {
    remove_staging(taken, lock);
  }
}

// Without a lock to wait for. False if the journal has gone; true if its owner seems to be dead.
bool stalls(const Journal& journal, const std::string& folder, const StagingLock& lock,
            Locked locked, const Runtime& runtime) {
  std::size_t installed = journal.progress_in(folder).installs;
  auto deadline = std::chrono::steady_clock::now() + kLongestRename;
  while (journal_of(folder, journal.staging)) {
    if (is_ownerless(journal.staging, lock, locked) ||
        is_older_than(join_path(folder, kJournalName), kLongestCommit))
      return true;
    if (std::chrono::steady_clock::now() > deadline) {
      const std::size_t before = std::exchange(installed, journal.progress_in(folder).installs);
      if (installed == before) return true;
      deadline += kLongestRename;
    }
    throw_if_cancelled(runtime);
    std::this_thread::sleep_for(100ms);
  }
  return false;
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
    discard();
    throw;
  }
}

// False when another process got in between: it removed the parent, or swept the new folder.
bool StagingFolder::try_create(const std::string& parent) {
  for (std::string& made : make_folder_and_parents(parent)) new_parents_.push_back(std::move(made));
  const std::string path = join_path(parent, new_staging_name());
  if (make_own_folder(path) == 0) {
    path_ = path;
    lock_ = open_lock(path);
    if (lock_.file.is_open()) {
      lock_.file.take(Mode::exclusive);
      lock_.folder.take(Mode::exclusive);
      return entry_exists(join_path(path, kLockName));
    }
  }
  if (errno == ENOENT) return false;
  fail_system("write in it", parent, errno);
}

StagingFolder::~StagingFolder() {
  if (!abandoned_) discard();
}

void StagingFolder::discard() {
  if (!path_.empty()) remove_staging(path_, lock_);
  for (std::size_t i = new_parents_.size(); i-- > 0;)
    retrying([&] { return ::rmdir(new_parents_[i].c_str()); });
}

void sweep(const std::string& folder, const Runtime& runtime) {
  if (path_type(folder) != PathType::folder) return;
  if (::access(folder.c_str(), R_OK | W_OK) != 0 && (errno == EACCES || errno == EROFS)) return;
  for (const std::string& name : list_folder(folder)) {
    if (name == kJournalName) await_journal(folder, runtime);
    const std::string path = join_path(folder, name);
    if (!name.starts_with(kStagingPrefix) || is_owned_by_other_user(path)) continue;
    StagingLock lock = open_lock(path);
    if (!lock.file.is_open()) continue;
    const Locked locked = lock.file.try_take(Mode::exclusive);
    if (locked == Locked::busy || lock.folder.try_take(Mode::exclusive) == Locked::busy) continue;
    if (is_ownerless(name, lock, locked) || is_older_than(join_path(path, kLockName), kLongestSave))
      finish_for_dead_owner(folder, name, lock);
  }
}

void await_journal(const std::string& folder, const Runtime& runtime) {
  const auto journal = Journal::load(folder);
  if (!journal) return;
  const std::string path = join_path(folder, journal->staging);
  StagingLock lock = open_lock(path);
  // Another user's lock cannot be opened for writing, which leaves us to watch the journal.
  if (!lock.file.is_open() && errno != ENOENT && errno != EACCES) fail_system("open", path, errno);
  const Locked locked =
      lock.file.is_open() ? lock.file.take(Mode::exclusive, runtime) : Locked::unavailable;
  if (lock.folder.is_open()) lock.folder.take(Mode::exclusive, runtime);
  if (!entry_exists(path) || stalls(*journal, folder, lock, locked, runtime)) {
    finish_for_dead_owner(folder, journal->staging, lock);
  } else if (is_ownerless(journal->staging, lock, locked)) {
    remove_staging(path, lock);  // We may have made its lock anew while it was being removed.
  }
}

}  // namespace ckpt

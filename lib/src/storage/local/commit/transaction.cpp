#include "storage/local/commit/transaction.h"

#include <fcntl.h>

#include <algorithm>
#include <cstdio>
#include <set>
#include <system_error>

#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"
#include "storage/local/commit/moving.h"
#include "storage/local/entries.h"
#include "storage/local/file_status.h"
#include "storage/local/file_system.h"
#include "storage/local/mounts.h"
#include "storage/path.h"

namespace ckpt {
namespace {

const std::string& swept(const std::string& folder, const Runtime& runtime) {
  sweep(folder, runtime);
  return folder;
}

// Adds the install of `name`: of a folder, as that of each file in it.
void add_file_by_file(const std::string& staged, const std::string& folder, const std::string& name,
                      Journal& journal) {
  if (!is_real_folder(join_path(staged, name))) return journal.installs.push_back(name);
  const std::vector<std::string> fresh = list_folder(join_path(staged, name));
  if (is_real_folder(join_path(folder, name))) {
    for (const std::string& old : list_folder(join_path(folder, name))) {
      if (!old.starts_with(kHiddenPrefix) && !std::binary_search(fresh.begin(), fresh.end(), old))
        journal.removals.push_back(join_path(name, old));
    }
  }
  for (const std::string& each : fresh)
    add_file_by_file(staged, folder, join_path(name, each), journal);
}

// So that other programs too find the marker or index only after what it stands for.
void put_last_file_last(const Change& change, Journal& journal) {
  if (change.files.empty()) return;
  std::stable_partition(journal.installs.begin(), journal.installs.end(),
                        [&](const std::string& path) { return path != change.files.back().path; });
}

Warning not_atomic(const std::string& folder, std::string_view cause) {
  return {"not-atomic", folder,
          fmt::format("the change to {} was not one step, since {}; after a kill, other programs "
                      "than ckpt could find old and new files mixed",
                      folder == "." ? "this folder" : quote(folder), cause)};
}

}  // namespace

Transaction::Transaction(const std::string& folder, bool flush, const Runtime& runtime)
    : folder_(folder),
      flush_(flush),
      runtime_{.cancelled = runtime.cancelled},
      staging_(swept(folder, runtime)),
      staged_(join_path(staging_.path(), "new")) {
  if (make_own_folder(staged_) != 0) fail_system("write in it", folder_, errno);
}

Transaction::~Transaction() {
  drop_journal();
}

void Transaction::flush(const std::string& folder) const {
  if (flush_) flush_folder(folder);
}

void Transaction::make_private() {
  if (public_permissions_) return;
  public_permissions_ = Permissions::of(staging_.path());
  if (!public_permissions_) return;
  Permissions closed = *public_permissions_;
  closed.mode &= ~static_cast<mode_t>(S_IRWXG | S_IRWXO);
  closed.give_to(staging_.path());
}

void Transaction::reserve() {
  if (!has_journal_) record({base_name(staging_.path()), {}, {}});
}

std::vector<Warning> Transaction::commit(const Change& change) {
  for (const std::string& made : staging_.new_parents()) flush(parent_of(made));
  const std::string mount = object_mount_at(folder_);
  const bool file_by_file =
      !mount.empty() &&
      std::any_of(change.installs.begin(), change.installs.end(), [&](const std::string& name) {
        return is_real_folder(join_path(staged_, name));
      });
  if (change.is_one_rename() && !file_by_file && commit_with_one_rename(change)) {
    drop_journal();
    flush(folder_);
  } else if (const int refusal = commit_with_journal(change, file_by_file); refusal != 0) {
    return {not_atomic(folder_, fmt::format("its file system would not rename a folder ({})",
                                            std::generic_category().message(refusal)))};
  }
  if (file_by_file || mount == "s3fs")
    return {not_atomic(folder_, mount + " may rename by copying objects")};
  return {};
}

void Transaction::require_staged(const Change& change) const {
  for (const StagedFile& file : change.files) {
    const auto status = status_of_entry(join_path(staged_, file.path));
    if (!status || static_cast<std::uint64_t>(status->st_size) != file.size)
      fail_lost(join_path(folder_, file.path));
  }
}

// False if the file system cannot do it.
bool Transaction::commit_with_one_rename(const Change& change) const {
  const std::string from = join_path(staged_, change.installs[0]);
  const std::string to = join_path(folder_, change.installs[0]);
  const bool is_folder = is_real_folder(from);
  require_staged(change);
  // A plain rename takes the place of a file, but of a folder only if that is empty.
  int result = change.replace || is_folder ? file_system().rename(from, to, 0)
                                           : rename_without_replacing(from, to);
  if (result != 0 && (errno == EEXIST || errno == ENOTEMPTY)) {
    if (!change.replace) fail_target_exists(to);
    result = file_system().rename(from, to, RENAME_EXCHANGE);
    if (result != 0 && (errno == EINVAL || errno == ENOSYS)) return false;
  }
  if (result == 0) return true;
  const int error_number = errno;
  if (is_folder && refuses_folders(error_number)) return false;
  if (error_number == ENOENT && !entry_exists(from)) fail_lost(to);
  fail_rename(to, error_number);
}

void Transaction::refuse_existing(const Change& change) const {
  if (change.replace) return;
  for (const std::string& name : change.installs) {
    const std::string path = join_path(folder_, name);
    if (entry_exists(path) && !(is_real_folder(path) && list_folder(path).empty()))
      fail_target_exists(path);
  }
}

// Tried before the journal is recorded, which must only hold what can be done.
int Transaction::refusal_of_staged_folders(const Change& change) const {
  for (const std::string& name : change.installs) {
    const std::string path = join_path(staged_, name);
    if (!is_real_folder(path)) continue;
    const std::string aside = join_path(staging_.path(), "trial");
    if (file_system().rename(path, aside, 0) != 0) {
      if (refuses_folders(errno)) return errno;
    } else if (file_system().rename(aside, path, 0) == 0) {
      return 0;
    }
    fail_rename(join_path(folder_, name), errno);
  }
  return 0;
}

// A folder has one journal at a time, so holding that name also keeps commits apart.
void Transaction::record(const Journal& journal) {
  // Its readers need to get in.
  if (const auto open = std::exchange(public_permissions_, std::nullopt))
    open->give_to(staging_.path());
  const std::string draft = join_path(staging_.path(), has_journal_ ? "journal-2" : "journal");
  const std::string recorded = join_path(folder_, kJournalName);
  Descriptor file = Descriptor::open(draft, O_WRONLY | O_CREAT | O_EXCL);
  file.write_at(bytes_of(journal.serialize()), 0);
  if (flush_) file.flush();
  file.close();
  flush(staging_.path());
  if (has_journal_) {
    if (file_system().rename(draft, recorded, 0) != 0) fail_rename(folder_, errno);
    return;
  }
  // From here on, since a rename that reports failure may have happened.
  has_journal_ = true;
  while (rename_without_replacing(draft, recorded) != 0) {
    if (errno != EEXIST) fail_rename(folder_, errno);
    if (is_owned_by_other_user(recorded))
      throw Error(ErrorKind::io,
                  "another user's journal is in the way; save into a folder of your own", recorded);
    if (const auto other = Journal::load(folder_); other && other->staging == journal.staging)
      return;
    await_journal(folder_, runtime_);
  }
}

void Transaction::drop_journal() noexcept {
  if (!std::exchange(has_journal_, false)) return;
  try {
    const auto journal = Journal::load(folder_);
    if (!journal || journal->staging != base_name(staging_.path())) return;
    if (file_system().remove(join_path(folder_, kJournalName)) != 0 && errno != ENOENT)
      staging_.abandon();
  } catch (const std::exception&) {
    staging_.abandon();
  }
}

// Returns the errno that made it move a folder file by file, or 0.
int Transaction::commit_with_journal(const Change& change, bool file_by_file) {
  require_staged(change);
  refuse_existing(change);
  const int refusal = file_by_file ? 0 : refusal_of_staged_folders(change);
  Journal journal{{base_name(staging_.path()), {}, change.removals}};
  if (file_by_file || refusal != 0) {
    reserve();
    for (const std::string& name : change.installs)
      add_file_by_file(staged_, folder_, name, journal);
    put_last_file_last(change, journal);
  } else {
    journal.installs = change.installs;
  }
  flush(staged_);
  // Readers obey a journal at once, so one that may yet be refused must not come first.
  if (!change.replace) reserve();
  refuse_existing(change);
  record(journal);

  Journal::Progress progress;
  try {
    flush(folder_);
    require_staged(change);
    journal.apply(folder_, progress);
    std::set<std::string> changed = {folder_};
    for (const std::string& name : journal.installs)
      changed.insert(parent_of(join_path(folder_, name)));
    for (const std::string& each : changed) flush(each);
  } catch (const Error&) {
    try {
      journal.undo(folder_, progress);
    } catch (const Error&) {
      // The journal stands, so the new checkpoint is the one that is whole.
      has_journal_ = false;
      staging_.abandon();
    }
    drop_journal();
    throw;
  }
  drop_journal();
  flush(folder_);
  return refusal != 0 ? refusal : progress.refusal;
}

}  // namespace ckpt

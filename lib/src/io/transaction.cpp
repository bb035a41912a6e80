#include "io/transaction.h"

#include <fcntl.h>

#include <cerrno>
#include <cstdio>

#include "io/file_system.h"
#include "io/folders.h"
#include "io/journal.h"
#include "io/path.h"
#include "model/bytes.h"
#include "model/error.h"

namespace ckpt {
namespace {

const std::string& swept(const std::string& folder) {
  sweep(folder);
  return folder;
}

}  // namespace

void fail_target_exists(const std::string& path) {
  throw Error(ErrorKind::usage, "already exists; use --force to replace it", path);
}

Transaction::Transaction(const std::string& folder, bool flush)
    : folder_(folder),
      flush_(flush),
      staging_(swept(folder)),
      staged_(join_path(staging_.path(), "new")) {
  if (file_system().make_folder(staged_) != 0) fail_system("write in it", folder_, errno);
}

void Transaction::flush(const std::string& folder) const {
  if (flush_) flush_folder(folder);
}

void Transaction::commit(const Change& change) {
  for (const std::string& made : staging_.new_parents()) flush(parent_of(made));
  const bool single = change.installs.size() == 1 && change.removals.empty();
  if (single && commit_with_one_rename(change.installs[0], change.replace)) {
    flush(folder_);
  } else {
    commit_with_journal(change);
  }
}

// False if the file system cannot do it.
bool Transaction::commit_with_one_rename(const std::string& name, bool replace) const {
  const std::string from = join_path(staged_, name);
  const std::string to = join_path(folder_, name);
  const bool is_folder = path_type(from) == PathType::folder;
  // A plain rename takes the place of a file, but of a folder only if that is empty.
  int result =
      replace || is_folder ? file_system().rename(from, to, 0) : rename_without_replacing(from, to);
  if (result != 0 && (errno == EEXIST || errno == ENOTEMPTY)) {
    if (!replace) fail_target_exists(to);
    result = file_system().rename(from, to, RENAME_EXCHANGE);
    if (result != 0 && (errno == EINVAL || errno == ENOSYS)) return false;
  }
  if (result != 0) fail_system("rename", to, errno);
  return true;
}

void Transaction::refuse_existing(const Change& change) const {
  if (change.replace) return;
  for (const std::string& name : change.installs) {
    if (entry_exists(join_path(folder_, name))) fail_target_exists(join_path(folder_, name));
  }
}

void Transaction::commit_with_journal(const Change& change) {
  const Journal journal{base_name(staging_.path()), change.installs, change.removals};
  const std::string draft = join_path(staging_.path(), "journal");
  const std::string recorded = join_path(folder_, kJournalName);
  Descriptor file = Descriptor::open(draft, O_WRONLY | O_CREAT | O_EXCL);
  file.write_at(bytes_of(journal.serialize()), 0);
  if (flush_) file.flush();
  file.close();
  flush(staged_);
  flush(staging_.path());

  // A folder has one journal at a time, so holding that name also keeps commits apart.
  refuse_existing(change);
  while (rename_without_replacing(draft, recorded) != 0) {
    if (errno != EEXIST) fail_system("write in it", folder_, errno);
    if (is_a_strangers(recorded))
      throw Error(ErrorKind::io,
                  "another user's journal is in the way; save into a folder of your own", recorded);
    await_journal(folder_);
    refuse_existing(change);
  }
  try {
    refuse_existing(change);
    flush(folder_);
    journal.apply(folder_);
    flush(folder_);
  } catch (const Error&) {
    try {
      journal.undo(folder_);
      if (file_system().remove(recorded) != 0) staging_.abandon();
    } catch (const Error&) {
      staging_.abandon();  // The journal stands, so the new checkpoint is the one that is whole.
    }
    throw;
  }
  if (file_system().remove(recorded) != 0) staging_.abandon();
  flush(folder_);
}

}  // namespace ckpt

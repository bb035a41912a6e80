#include "storage/local/commit/journal.h"

#include <unistd.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "storage/local/commit/moving.h"
#include "storage/local/entries.h"
#include "storage/local/file_status.h"
#include "storage/local/file_system.h"
#include "storage/local/input_file.h"
#include "storage/local/permissions.h"
#include "storage/path.h"
#include "storage/text_file.h"

namespace ckpt {
namespace {

bool is_nested(std::string_view entry) {
  return entry.find('/') != std::string_view::npos;
}

/// The three places between which a journal moves entries.
struct Places {
  Places(const std::string& home, const std::string& staging)
      : folder(home),
        fresh(join_path(home, staging + "/new")),
        old(join_path(home, staging + "/old")) {}

  // A journal may have come with a download, and must not lead out of its folder.
  void refuse_links_above(const std::string& entry) const {
    for (std::string above = parent_of(entry); above != "."; above = parent_of(above)) {
      for (const std::string& place : {folder, fresh, old}) {
        const auto status = status_of_entry(join_path(place, above));
        if (status && !S_ISDIR(status->st_mode))
          fail_system("save into it", join_path(place, above), ENOTDIR);
      }
    }
  }

  // Each like its counterpart in `from`.
  static void make_parents(const std::string& from, const std::string& to,
                           const std::string& entry) {
    if (!is_nested(entry)) return;
    const std::string above = parent_of(entry);
    if (is_real_folder(join_path(to, above))) return;
    make_parents(from, to, above);
    make_folder_and_parents(join_path(to, above));
    if (const auto permissions = Permissions::of(join_path(from, above)))
      permissions->give_to(join_path(to, above));
  }

  // For what is old, which no reader looks at while the journal stands.
  int move_if_there(const std::string& from, const std::string& to,
                    const std::string& entry) const {
    refuse_links_above(entry);
    if (!entry_exists(join_path(from, entry))) return 0;
    make_parents(from, to, entry);
    return move_entry(join_path(from, entry), join_path(to, entry), join_path(folder, entry));
  }

  void rename(const std::string& from, const std::string& to, const std::string& entry) const {
    refuse_links_above(entry);
    make_parents(from, to, entry);
    if (file_system().rename(join_path(from, entry), join_path(to, entry), 0) != 0)
      fail_rename(join_path(folder, entry), errno);
  }

  std::string folder;
  std::string fresh;
  std::string old;
};

}  // namespace

void fail_lost(const std::string& path) {
  throw Error(ErrorKind::io,
              "another program removed or changed it while it waited in its staging folder, so "
              "nothing was saved",
              path);
}

std::optional<Journal> Journal::load(const std::string& folder) {
  const std::string path = join_path(folder, kJournalName);
  for (int attempts_left = 3;; --attempts_left) {
    try {
      if (!entry_exists(path) || is_owned_by_other_user(path)) return std::nullopt;
      return Journal{parse(read_bytes(*open_file(path)))};
    } catch (const Error& error) {
      // Nothing in a folder that we may not enter can be read, so its journal does not matter.
      if (::access(folder.c_str(), X_OK) != 0 && errno == EACCES) return std::nullopt;
      // Its writer may have finished just now, and the next one begun.
      if (error.kind() != ErrorKind::io || attempts_left == 0) rethrow_at(error, path, {});
    }
  }
}

Journal::Progress Journal::progress_in(const std::string& folder) const {
  const Places places(folder, staging);
  Progress progress{installs.size()};
  bool later_one_has_left = false;
  // Backwards, so that an owner who is at work cannot overtake us.
  for (std::size_t i = installs.size(); i-- > 0;) {
    if (entry_exists(join_path(places.fresh, installs[i]))) {
      progress = {i, 0, progress.has_lost_files || later_one_has_left};
      continue;
    }
    later_one_has_left = true;
    if (!entry_exists(join_path(folder, installs[i]))) progress = {i, 0, true};
  }
  if (later_one_has_left && !entry_exists(places.old)) progress = {0, 0, true};
  return progress;
}

void Journal::apply(const std::string& folder, Progress& progress) const {
  const Places places(folder, staging);
  make_folder_and_parents(places.old);
  const auto displace = [&](const std::string& entry) {
    if (const int refusal = places.move_if_there(folder, places.old, entry))
      progress.refusal = refusal;
  };
  for (const std::string& entry : removals) displace(entry);
  while (progress.installs < installs.size()) {
    const std::string& entry = installs[progress.installs];
    if (!entry_exists(join_path(places.fresh, entry))) fail_lost(join_path(folder, entry));
    displace(entry);
    ++progress.installs;
    places.rename(places.fresh, folder, entry);
  }
}

void Journal::undo(const std::string& folder, const Progress& progress) const {
  const Places places(folder, staging);
  for (std::size_t i = installs.size(); i-- > 0;) {
    const std::string& entry = installs[i];
    if (i < progress.installs && !entry_exists(join_path(places.fresh, entry)) &&
        entry_exists(join_path(folder, entry)))
      places.rename(folder, places.fresh, entry);
    places.move_if_there(places.old, folder, entry);
  }
  for (const std::string& entry : removals) places.move_if_there(places.old, folder, entry);
  // The folders that were made for new files, which are empty again.
  for (const std::string& entry : installs) {
    for (std::string above = parent_of(entry);
         above != "." && ::rmdir(join_path(folder, above).c_str()) == 0;)
      above = parent_of(above);
  }
}

}  // namespace ckpt

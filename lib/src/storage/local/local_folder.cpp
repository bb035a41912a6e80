#include "storage/local/local_folder.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/error.h"
#include "base/text.h"
#include "storage/local/commit/journal.h"
#include "storage/local/commit/local_output.h"
#include "storage/local/commit/local_staging.h"
#include "storage/local/commit/moving.h"
#include "storage/local/commit/staging_folder.h"
#include "storage/local/entries.h"
#include "storage/local/file_status.h"
#include "storage/local/input_file.h"
#include "storage/local/mounts.h"
#include "storage/path.h"

namespace ckpt {

/// The part of a journal that concerns this folder.
struct LocalFolder::Pending {
  /// `below` is this folder's name in `home`, with a slash; empty if it is `home`.
  Pending(Journal whole, std::string folder, const std::string& below)
      : journal(std::move(whole)),
        home(std::move(folder)),
        staged(join_path(home, journal.staging + "/new/" + below)) {
    for (const std::string& path : journal.installs) {
      if (path.starts_with(below)) installs.insert(path.substr(below.size()));
    }
    for (const std::string& path : journal.removals) {
      if (path.starts_with(below)) removals.insert(path.substr(below.size()));
    }
  }

  bool installs_any(std::string_view prefix) const {
    const auto next = installs.lower_bound(prefix);
    return next != installs.end() && next->starts_with(prefix);
  }

  bool has_staged(std::string_view relative, const std::string& real_path) const {
    for (std::size_t end = 0; end != std::string_view::npos;) {
      end = relative.find('/', end + 1);
      const std::string_view entry = relative.substr(0, end);
      // A removed entry is not among the staged ones either, so that path is rightly missing.
      if (removals.contains(entry)) return true;
      if (installs.contains(entry)) return entry_exists(join_path(staged, entry));
    }
    return installs_any(std::string(relative) + '/') &&
           !entry_exists(join_path(real_path, relative));
  }

  Journal journal;
  std::string home;
  std::string staged;
  std::set<std::string, std::less<>> installs;
  std::set<std::string, std::less<>> removals;
};

LocalFolder::LocalFolder(std::string path, const std::string& real_path)
    : Folder(std::move(path)), real_path_(real_path.empty() ? this->path() : real_path) {
  if (auto journal = Journal::load(real_path_))
    pending_.push_back(std::make_shared<Pending>(std::move(*journal), real_path_, ""));
  // No journal reaches into a mount, and looking for one above it could wake an automounter.
  if (is_mount_point(real_path_)) return;
  const std::string parent = join_path(real_path_, "..");
  if (auto journal = Journal::load(parent))
    pending_.push_back(std::make_shared<Pending>(std::move(*journal), parent,
                                                 base_name(ckpt::real_path(real_path_)) + '/'));
}

std::string LocalFolder::real_path_of(std::string_view relative) const {
  if (relative.empty()) return real_path_;
  for (const auto& pending : pending_) {
    if (pending->has_staged(relative, real_path_)) return join_path(pending->staged, relative);
  }
  return join_path(real_path_, relative);
}

bool LocalFolder::awaits_commit_of(std::string_view name) const {
  return std::ranges::any_of(pending_, [&](const auto& pending) {
    if (name.empty()) return !pending->installs.empty() || !pending->removals.empty();
    return pending->installs.contains(name) || pending->removals.contains(name);
  });
}

void LocalFolder::require_whole(std::string_view prefix) const {
  for (const auto& pending : pending_) {
    if (pending->installs_any(prefix) && pending->journal.progress_in(pending->home).has_lost_files)
      fail_damaged("an interrupted save has lost files from {}, so old and new ones may be mixed",
                   quote(join_path(pending->home, pending->journal.staging)));
  }
}

std::vector<std::string> LocalFolder::names_in(std::string_view relative) const {
  std::vector<std::string> names = list_folder(real_path_of(relative));
  std::erase_if(names, [](const std::string& name) { return name.starts_with(kHiddenPrefix); });
  const std::string prefix = relative.empty() ? "" : join_path(relative, "");
  for (const auto& pending : pending_) {
    std::erase_if(
        names, [&](const std::string& name) { return pending->removals.contains(prefix + name); });
    for (auto path = pending->installs.lower_bound(prefix);
         path != pending->installs.end() && path->starts_with(prefix); ++path)
      names.push_back(path->substr(prefix.size(), path->find('/', prefix.size()) - prefix.size()));
    std::sort(names.begin(), names.end());
    names.erase(std::unique(names.begin(), names.end()), names.end());
  }
  return names;
}

PathType LocalFolder::type(std::string_view relative) const {
  return path_type(real_path_of(relative));
}

SourcePtr LocalFolder::open_file(std::string_view relative) const {
  return ckpt::open_file(real_path_of(relative));
}

FolderPtr LocalFolder::child(std::string_view relative) const {
  return std::make_shared<LocalFolder>(path_of(relative), real_path_of(relative));
}

std::unique_ptr<Staging> LocalFolder::stage(bool flush, const Runtime& runtime) const {
  return stage_in(path(), flush, runtime);
}

std::unique_ptr<OutputFolder> LocalFolder::join_output(const std::string& token,
                                                       const std::string& subfolder,
                                                       bool flush) const {
  if (path_type(token) != PathType::folder)
    fail_usage("this rank cannot see the output's folder; the ranks need a shared file system");
  return std::make_unique<LocalOutput>(token, subfolder.empty() ? path() : path_of(subfolder),
                                       flush);
}

std::string LocalFolder::canonical_path() const {
  return real_path(real_path_);
}

bool LocalFolder::holds_just_files(std::string_view relative,
                                   std::initializer_list<std::string_view> names) const {
  return ckpt::holds_just_files(real_path_of(relative), names);
}

int LocalFolder::access_error(std::string_view name) const {
  return ::access(real_path_of(name).c_str(), R_OK) == 0 ? 0 : errno;
}

void LocalFolder::clear_up(const Runtime& runtime) const {
  sweep(path(), runtime);
}

// Not a mount point, nor the folder that the user's shell is standing in, nor one that another save
// is using.
bool LocalFolder::can_swap(const std::string& name) const {
  const std::string folder = path_of(name);
  const auto own = status_of(folder);
  if (!own) return true;
  if (!file_name_problem(name).empty() || is_same_file(folder, ".") ||
      ::access(path().c_str(), W_OK) != 0 || is_mount_point(folder))
    return false;
  const auto around = status_of(path());
  return around && own->st_dev == around->st_dev &&
         std::ranges::none_of(list_folder(folder), [](const std::string& entry) {
           return entry.starts_with(kHiddenPrefix);
         });
}

void LocalFolder::require_replaceable(const std::string& name) const {
  if (is_mount_point(path_of(name))) fail_mount_point(path_of(name));
}

}  // namespace ckpt

#include "storage/local/local_folder.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "storage/local/commit/journal.h"
#include "storage/local/file_status.h"
#include "storage/local/input_file.h"
#include "storage/local/mounts.h"
#include "storage/path.h"

namespace ckpt {

/// The part of a journal that concerns this folder.
struct FolderView::Pending {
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

FolderView::FolderView(std::string path, std::string real_path)
    : path_(std::move(path)), real_path_(real_path.empty() ? path_ : std::move(real_path)) {
  if (auto journal = Journal::load(real_path_))
    pending_.push_back(std::make_shared<Pending>(std::move(*journal), real_path_, ""));
}

FolderView FolderView::of_checkpoint(std::string path, std::string real_path) {
  FolderView view(std::move(path), std::move(real_path));
  // No journal reaches into a mount, and looking for one above it could wake an automounter.
  if (is_mount_point(view.real_path_)) return view;
  const std::string parent = join_path(view.real_path_, "..");
  if (auto journal = Journal::load(parent)) {
    const std::string name = base_name(ckpt::real_path(view.real_path_));
    view.pending_.push_back(std::make_shared<Pending>(std::move(*journal), parent, name + '/'));
  }
  return view;
}

std::string FolderView::locate(std::string_view relative) const {
  for (const auto& pending : pending_) {
    if (pending->has_staged(relative, real_path_)) return join_path(pending->staged, relative);
  }
  return join_path(real_path_, relative);
}

void FolderView::require_whole(std::string_view prefix) const {
  for (const auto& pending : pending_) {
    if (pending->installs_any(prefix) && pending->journal.progress_in(pending->home).has_lost_files)
      fail_damaged("an interrupted save has lost files from {}, so old and new ones may be mixed",
                   quote(join_path(pending->home, pending->journal.staging)));
  }
}

void FolderView::require_files(const std::set<std::string>& files, std::string_view noun) const {
  std::vector<std::string> missing;
  for (const std::string& file : files) {
    if (!stays_inside(file)) fail_damaged("the {} {} lies outside the folder", noun, quote(file));
    if (!has_file(file)) missing.push_back(file);
  }
  if (missing.size() == 1) fail_damaged("a {} is missing: {}", noun, quote(missing[0]));
  if (!missing.empty()) fail_damaged("{}s are missing: {}", noun, quote_some(missing, 10));
}

SourcePtr FolderView::open(std::string_view relative) const {
  const std::string path = locate(relative);
  return open_file(path == kStandardStream ? "./-" : path);
}

std::vector<std::string> FolderView::names() const {
  std::vector<std::string> names = list_folder(real_path_);
  std::erase_if(names, [](const std::string& name) { return name.starts_with(kHiddenPrefix); });
  for (const auto& pending : pending_) {
    std::erase_if(names, [&](const std::string& name) { return pending->removals.contains(name); });
    for (const std::string& path : pending->installs)
      names.push_back(path.substr(0, path.find('/')));
    std::sort(names.begin(), names.end());
    names.erase(std::unique(names.begin(), names.end()), names.end());
  }
  return names;
}

}  // namespace ckpt

#include "check/opening.h"

#include "formats/registry.h"
#include "storage/location.h"
#include "storage/opened_files.h"
#include "storage/path.h"

namespace ckpt {
namespace {

using Paths = std::vector<std::string>;

void add_untaken(const Folder& folder, const std::string& relative,
                 const std::set<std::string>& taken, Paths& paths) {
  const std::string path = folder.path_of(relative);
  const std::string key = normal_path(path);
  if (taken.contains(key)) return;
  // No reader has to open a marker that is empty.
  if (is_marker_name(base_name(relative)) && folder.has_file(relative) &&
      folder.open(relative)->size() == 0)
    return;
  const auto below = taken.lower_bound(key + '/');
  if (below == taken.end() || !below->starts_with(key + '/')) {
    paths.push_back(path == kStandardStream ? "./-" : path);
    return;
  }
  for (const std::string& name : folder.names_in(relative))
    add_untaken(folder, join_path(relative, name), taken, paths);
}

// Null unless it is one.
FolderPtr folder_if_any(const FolderPtr& archive, const std::string& path) {
  const Location location = resolve_in(archive, path);
  return !path.empty() && location.type() == PathType::folder ? location.as_folder() : nullptr;
}

Checkpoint open_member(const Location& member, const OpenOptions& options) {
  Checkpoint checkpoint;
  contents_of(checkpoint) = read_contents(member, options);
  // If it is an archive too, the search ends there, for an archive can hold itself.
  contents_of(checkpoint).archived_folder.reset();
  return checkpoint;
}

}  // namespace

Opening::Opening(std::string path, const OpenOptions& options, FolderPtr archive)
    : path_(std::move(path)), archive_(std::move(archive)) {
  OpenedFiles opened;
  try {
    checkpoint =
        archive_ ? open_member(resolve_in(archive_, path_), options) : open(path_, options);
  } catch (const Error& failure) {
    error = failure;
  }
  const FolderPtr folder = checkpoint ? folder_if_any(archive_, path_) : nullptr;
  if (checkpoint && folder) {
    // This spares listing each of thousands of subfolders again.
    const FolderRules& rules = format_named(checkpoint->format()).folder;
    took_all_ =
        rules.warns_of_strays && checkpoint->warnings().empty() && folder->has_file(rules.marker);
    if (took_all_) return;
    if (!rules.marker.empty()) taken.insert(normal_path(folder->path_of(rules.marker)));
  }
  for (const std::string& file : opened.paths()) taken.insert(normal_path(file));
  if (!checkpoint || !folder) return;
  // A reader may look into a file just to say that it leaves it out.
  for (const Warning& warning : checkpoint->warnings())
    taken.erase(normal_path(folder->path_of(warning.name)));
}

Paths Opening::other_files() const {
  const FolderPtr folder = took_all_ ? nullptr : folder_if_any(archive_, path_);
  return folder ? entries_in(*folder, taken) : Paths();
}

Location resolve_in(const FolderPtr& archive, const std::string& path) {
  if (!archive) return resolve(path);
  // Name by name, since those in a URL are escaped.
  const std::string around = parent_of(path);
  const bool is_below = around.size() > archive->path().size();
  return locate(is_below ? *resolve_in(archive, around).as_folder() : *archive, base_name(path));
}

Paths entries_in(const Folder& folder, const std::set<std::string>& taken) {
  Paths paths;
  for (const std::string& name : folder.names()) add_untaken(folder, name, taken, paths);
  return paths;
}

}  // namespace ckpt

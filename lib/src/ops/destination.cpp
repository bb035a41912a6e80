#include "ops/destination.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "formats/oneflow/variables.h"
#include "formats/shards/shards.h"
#include "io/file_system.h"
#include "io/journal.h"
#include "io/path.h"
#include "io/workers.h"
#include "model/error.h"
#include "model/text.h"

namespace ckpt {
namespace {

std::vector<std::string> top_level_entries(const OutputPlan& plan) {
  std::vector<std::string> entries;
  for (const PlannedFile& file : plan) {
    std::string entry = file.path.substr(0, file.path.find('/'));
    if (entries.empty() || entries.back() != entry) entries.push_back(std::move(entry));
  }
  return entries;
}

bool has_hidden_files(const std::string& folder) {
  const std::vector<std::string> names = list_folder(folder);
  return std::any_of(names.begin(), names.end(),
                     [](const std::string& name) { return name.starts_with(kHiddenPrefix); });
}

// Not a mount point, nor the folder that the user's shell is standing in.
bool can_be_renamed(const std::string& folder) {
  const std::string parent = parent_of(folder);
  struct stat own {};
  struct stat around {};
  if (!file_name_problem(base_name(folder)).empty() || is_same_file(folder, ".") ||
      ::access(parent.c_str(), W_OK) != 0 || ::stat(folder.c_str(), &own) != 0 ||
      ::stat(parent.c_str(), &around) != 0) {
    return false;
  }
  struct statx extended {};
  const bool is_mount = ::statx(AT_FDCWD, folder.c_str(), 0, 0, &extended) == 0 &&
                        (extended.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0;
  return own.st_dev == around.st_dev && !is_mount;
}

// A private folder must not become public by being replaced.
void copy_mode(const std::string& from, const std::string& to) {
  struct stat status {};
  if (::stat(from.c_str(), &status) == 0) ::chmod(to.c_str(), status.st_mode & 07777);
}

}  // namespace

Destination::Destination(const std::string& path, const Format& format, const SaveOptions& options,
                         bool sharded, bool clear_up)
    : format_(format),
      options_(options),
      sharded_(sharded),
      is_folder_(sharded || format.footprint == Footprint::folder),
      path_(follow_links(without_trailing_slashes(path))),
      name_(base_name(path_)) {
  if (name_.starts_with(kHiddenPrefix))
    fail_usage("names that start with {} are ckpt's own", kHiddenPrefix);
  if (clear_up) {
    sweep(parent_of(path_));
    if (is_folder_) sweep(path_);
  }
  if (is_folder_) {
    survey();
    return;
  }
  if (path.ends_with('/') || path_type(path) == PathType::folder) {
    fail_usage("{} is written to a {}, but this is a folder", format.name,
               format.footprint == Footprint::file ? "file" : "prefix of files");
  }
  if (path_type(path) == PathType::other)
    fail_usage("this is a device or a pipe, not a file; use '-' to write to standard output");
  if (name_.size() > 255) fail_system("create it", path, ENAMETOOLONG);
  neighbours_.emplace(parent_of(path_));
  if (format.footprint == Footprint::file) refuse_file(name_);
}

std::string Destination::shown(const PlannedFile& file) const {
  return join_path(is_folder_ ? path_ : parent_of(path_), file.path);
}

void Destination::refuse_file(const std::string& name) const {
  const PathType type = neighbours_.value().type(name);
  const std::string path = join_path(parent_of(path_), name);
  if (type == PathType::missing) return;
  if (type != PathType::file)
    throw Error(ErrorKind::usage, "this is in the way, and is not a file", path);
  if (!options_.force) fail_target_exists(path);
}

Destination::Survey Destination::survey() const {
  const std::string located = FolderView(parent_of(path_)).locate(name_.empty() ? path_ : name_);
  const PathType type = path_type(name_.empty() ? path_ : located);
  if (type == PathType::missing) return {};
  if (type != PathType::folder)
    fail_usage("{} is written to a folder, but this is a file", format_.name);
  const FolderView folder(path_, name_.empty() ? path_ : located);
  // A checkpoint of another family is not ours to replace.
  Survey found{sharded_ ? sharded_entries(folder, format_) : oneflow_entries(folder), {}};
  std::sort(found.own.begin(), found.own.end());
  const std::vector<std::string> names = folder.names();
  std::set_difference(names.begin(), names.end(), found.own.begin(), found.own.end(),
                      std::back_inserter(found.foreign));
  if (!found.own.empty() && !options_.force) fail_target_exists(path_);
  if (found.own.empty() && !found.foreign.empty() && !sharded_) {
    fail_usage(
        "the folder is not empty (it holds {}) and is not a OneFlow checkpoint, so not even "
        "--force replaces it",
        quote_some(found.foreign));
  }
  return found;
}

Change Destination::change_inside(const OutputPlan& plan) const {
  Change change{top_level_entries(plan), {}, options_.force};
  if (!is_folder_) {
    for (const std::string& name : change.installs) refuse_file(name);
    return change;
  }
  const Survey found = survey();
  std::vector<std::string> installs = change.installs;
  std::sort(installs.begin(), installs.end());
  for (const std::string& name : found.foreign) {
    if (!std::binary_search(installs.begin(), installs.end(), name)) continue;
    fail_usage("{} is in the way, and is not part of a checkpoint; move it first", quote(name));
  }
  std::set_difference(found.own.begin(), found.own.end(), installs.begin(), installs.end(),
                      std::back_inserter(change.removals));
  return change;
}

void Destination::admit(const OutputPlan& plan) {
  change_inside(plan);
  swaps_folder_ = can_swap_folder(plan);
  home_ = is_folder_ && !swaps_folder_ ? path_ : parent_of(path_);
}

bool Destination::can_swap_folder(const OutputPlan& plan) const {
  if (!is_folder_) return false;
  if (path_type(path_) == PathType::missing) return true;
  const Survey found = survey();
  const bool one_rename_inside =
      plan.size() == 1 && (found.own.empty() || found.own == std::vector{plan[0].path});
  return found.foreign.empty() && !one_rename_inside && !has_hidden_files(path_) &&
         can_be_renamed(path_);
}

std::string Destination::staged_path(const std::string& staging) const {
  return is_folder_ && !swaps_folder_ ? staging : join_path(staging, name_);
}

void Destination::make_room(const std::string& staging) const {
  if (swaps_folder_ && file_system().make_folder(staged_path(staging)) != 0)
    fail_system("create it", path_, errno);
}

WriteTarget Destination::write_target(const std::string& staging) const {
  return {is_folder_ ? staged_path(staging) : staging, is_folder_ ? path_ : home_, options_.sync};
}

Change Destination::change(const OutputPlan& plan, const std::string& staging) const {
  if (!swaps_folder_) return change_inside(plan);
  if (const Survey found = survey(); !found.foreign.empty()) {
    fail(ErrorKind::io, "{} appeared in the folder during the save; nothing was replaced",
         quote_some(found.foreign));
  }
  copy_mode(path_, staged_path(staging));
  return {{name_}, {}, options_.force};
}

}  // namespace ckpt

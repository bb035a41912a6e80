#include "save/destination.h"

#include <unistd.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "ckpt/files.h"
#include "formats/common/shards/shards.h"
#include "formats/oneflow/variables.h"
#include "save/shadows.h"
#include "storage/local/commit/journal.h"
#include "storage/local/commit/moving.h"
#include "storage/local/commit/write_path.h"
#include "storage/local/file_status.h"
#include "storage/local/mounts.h"
#include "storage/path.h"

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

[[noreturn]] void fail_manifest_in_the_way() {
  fail_usage("the manifest and the checkpoint cannot both go there");
}

// Not a mount point, nor the folder that the user's shell is standing in.
bool can_be_renamed(const std::string& folder) {
  const std::string parent = parent_of(folder);
  if (!file_name_problem(base_name(folder)).empty() || is_same_file(folder, ".") ||
      ::access(parent.c_str(), W_OK) != 0 || is_mount_point(folder)) {
    return false;
  }
  const auto own = status_of(folder);
  const auto around = status_of(parent);
  return own && around && own->st_dev == around->st_dev;
}

// Empty unless `path` lies below `folder`. Neither need exist.
std::string path_below(const std::string& folder, const std::string& path) {
  const std::string prefix = join_path(real_path(folder), "");
  const std::string whole = join_path(real_path(parent_of(path)), base_name(path));
  return whole.starts_with(prefix) ? whole.substr(prefix.size()) : "";
}

}  // namespace

Destination::Destination(const std::string& path, const Format& format, const SaveOptions& options,
                         bool sharded, const std::string& manifest, const Runtime* clearing_up)
    : format_(format),
      options_(options),
      sharded_(sharded),
      is_folder_(sharded || format.footprint == Footprint::folder),
      path_(write_path(path)),
      name_(base_name(path_)),
      base_(is_folder_ ? path_ : parent_of(path_)) {
  if (!manifest.empty()) {
    if (path_below(parent_of(path_), manifest) == name_) fail_manifest_in_the_way();
    const std::string below = path_below(base_, manifest);
    manifest_entry_ = below.substr(0, below.find('/'));
  }
  if (clearing_up != nullptr) {
    sweep(parent_of(path_), *clearing_up);
    if (is_folder_) sweep(path_, *clearing_up);
  }
  if (is_folder_) {
    at_first_ = survey();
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
  return join_path(base_, file.path);
}

void Destination::refuse_file(const std::string& name) const {
  const PathType type = neighbours_.value().type(name);
  const std::string path = join_path(parent_of(path_), name);
  if (type == PathType::missing) return;
  if (type != PathType::file)
    throw Error(ErrorKind::usage, "this is in the way, and is not a file", path);
  if (!options_.force) fail_target_exists(path);
  if (is_mount_point(path)) fail_mount_point(path);
}

std::optional<FolderView> Destination::old_folder() const {
  const std::string located = name_.empty() ? path_ : FolderView(parent_of(path_)).locate(name_);
  const PathType type = path_type(located);
  if (type == PathType::missing) return std::nullopt;
  if (type != PathType::folder)
    fail_usage("{} is written to a folder, but this is a file", format_.name);
  return FolderView::of_checkpoint(path_, located);
}

// Seen in the middle of another save, a checkpoint's own entries can look foreign. So a look that
// finds anything else is repeated in the slower way that sees one version, if the folder allows.
Destination::Survey Destination::survey() const {
  Survey found;
  try {
    found = survey_once();
    if (!found.foreign.empty()) open_together([&] { found = survey_once(); });
  } catch (const Error&) {
    return survey_once();
  }
  return found;
}

Destination::Survey Destination::survey_once() const {
  const std::optional<FolderView> old = old_folder();
  if (!old) return {};
  const FolderView& folder = *old;
  // A checkpoint of another family is not ours to replace.
  Survey found{sharded_ ? sharded_entries(folder, format_) : oneflow_entries(folder), {}};
  std::sort(found.own.begin(), found.own.end());
  const std::vector<std::string> names = folder.names();
  std::set_difference(names.begin(), names.end(), found.own.begin(), found.own.end(),
                      std::back_inserter(found.foreign));
  std::erase(found.foreign, manifest_entry_);
  if (!found.own.empty() && !options_.force) fail_target_exists(path_);
  if (found.own.empty() && !found.foreign.empty() && !sharded_) {
    fail_usage(
        "the folder is not empty (it holds {}) and is not a OneFlow checkpoint, so not even {} "
        "replaces it",
        quote_some(found.foreign), Option::force);
  }
  return found;
}

Change Destination::change_inside(const OutputPlan& plan, const Survey& found) const {
  Change change{top_level_entries(plan), {}, options_.force};
  if (!is_folder_) {
    for (const std::string& name : change.installs) refuse_file(name);
    return change;
  }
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

void Destination::admit(const OutputPlan& plan, SaveReport& report) {
  const Survey found = std::move(at_first_);
  const Change change = change_inside(plan, found);
  for (const auto* names : {&change.installs, &change.removals}) {
    if (std::ranges::find(*names, manifest_entry_) != names->end()) fail_manifest_in_the_way();
  }
  swaps_folder_ = can_swap_folder(plan, found);
  home_ = swaps_folder_ ? parent_of(path_) : base_;
  inheritance_ = Inheritance(base_, change);
  for (const std::string& name : change.removals) report.removed.push_back(join_path(base_, name));
  if (const auto folder = is_folder_ ? old_folder() : neighbours_)
    warn_of_shadows(*folder, plan.back().path, change.removals, report.warnings);
  if (const auto entry = status_of_entry(path_); entry && S_ISLNK(entry->st_mode)) {
    report.warnings.push_back(
        {"cache-link", path_,
         fmt::format("{} is a link to a blob of a Hub cache, so the link is replaced and the blob "
                     "stays as it is",
                     quote(path_))});
  }
}

bool Destination::can_swap_folder(const OutputPlan& plan, const Survey& found) const {
  // The manifest's own staging folder would be swapped away.
  if (!is_folder_ || !manifest_entry_.empty()) return false;
  if (path_type(path_) == PathType::missing) return true;
  const bool one_rename_inside =
      plan.size() == 1 && (found.own.empty() || found.own == std::vector{plan[0].path});
  return found.foreign.empty() && !one_rename_inside && !has_hidden_files(path_) &&
         can_be_renamed(path_);
}

std::string Destination::staged_path(const std::string& staging) const {
  return is_folder_ && !swaps_folder_ ? staging : join_path(staging, name_);
}

void Destination::create_folder(Transaction& transaction) const {
  if (inheritance_.is_private()) transaction.conceal();
  if (!swaps_folder_) return;
  const std::string folder = staged_path(transaction.staged());
  if (make_own_folder(folder) != 0) fail_system("create it", path_, errno);
  // Already now, so that new files get the group and the ACL that they would have got in there.
  if (auto old = Permissions::of(path_)) {
    old->mode |= S_IRWXU;
    old->give_to(folder);
  }
}

WriteTarget Destination::write_target(const std::string& staging) const {
  return {is_folder_ ? staged_path(staging) : staging, is_folder_ ? path_ : home_, options_.sync};
}

void Destination::keep_permissions(const OutputPlan& plan, const std::string& staging) const {
  inheritance_.pass_on(plan, write_target(staging).folder);
  if (const auto old = swaps_folder_ ? Permissions::of(path_) : std::nullopt)
    old->give_to(staged_path(staging));
}

Change Destination::change(const OutputPlan& plan) const {
  const Survey found = is_folder_ ? survey() : Survey{};
  Change change = swaps_folder_ ? Change{{name_}, {}, options_.force} : change_inside(plan, found);
  if (swaps_folder_ && !found.foreign.empty()) {
    fail(ErrorKind::io, "{} appeared in the folder during the save; nothing was replaced",
         quote_some(found.foreign));
  }
  change.files.reserve(plan.size());
  for (const PlannedFile& file : plan)
    change.files.push_back(
        {join_path(swaps_folder_ ? name_ : ".", file.path), file.content.size()});
  return change;
}

}  // namespace ckpt

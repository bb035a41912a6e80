#include "save/destination.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "ckpt/files.h"
#include "save/shadows.h"
#include "storage/location.h"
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

std::vector<std::string> paths_of(const OutputPlan& plan) {
  std::vector<std::string> paths;
  paths.reserve(plan.size());
  for (const PlannedFile& file : plan) paths.push_back(file.path);
  return paths;
}

// Whether the entry is one of the sorted `files`, or a folder of nothing else.
bool consists_of(const Folder& folder, const std::string& entry,
                 const std::vector<std::string>& files) {
  if (std::ranges::binary_search(files, entry)) return true;
  const auto below = std::ranges::lower_bound(files, entry + '/');
  return below != files.end() && below->starts_with(entry + '/') &&
         std::ranges::all_of(folder.names_in(entry), [&](const std::string& name) {
           return consists_of(folder, join_path(entry, name), files);
         });
}

[[noreturn]] void fail_manifest_in_the_way() {
  fail_usage("the manifest and the checkpoint cannot both go there");
}

// Empty unless `path` lies below `folder`. Neither need exist.
std::string path_below(const std::string& folder, const std::string& path) {
  const std::string prefix = join_path(folder_at(folder)->canonical_path(), "");
  const std::string whole =
      join_path(folder_at(parent_of(path))->canonical_path(), base_name(path));
  return whole.starts_with(prefix) ? whole.substr(prefix.size()) : "";
}

}  // namespace

Destination::Destination(const std::string& path, const Format& format, const SaveOptions& options,
                         const std::string& manifest, const Runtime* clearing_up)
    : format_(format),
      options_(options),
      is_folder_(format.footprint == Footprint::folder),
      path_(target_path(path, &warnings_)),
      name_(base_name(path_)),
      base_(is_folder_ ? path_ : parent_of(path_)) {
  if (!manifest.empty()) {
    if (path_below(parent_of(path_), manifest) == name_) fail_manifest_in_the_way();
    const std::string below = path_below(base_, manifest);
    manifest_entry_ = below.substr(0, below.find('/'));
  }
  if (clearing_up != nullptr) {
    folder_at(parent_of(path_))->clear_up(*clearing_up);
    if (is_folder_) folder_at(path_)->clear_up(*clearing_up);
  }
  if (is_folder_) {
    if (!goes_file_by_file()) at_first_ = survey();
    return;
  }
  neighbours_ = folder_at(parent_of(path_));
  const PathType type =
      neighbours_->has_renames() ? resolve(path).type() : neighbours_->type(name_);
  if (path.ends_with('/') || type == PathType::folder) {
    fail_usage("{} is written to a {}, but this is a folder", format.name,
               format.footprint == Footprint::file ? "file" : "prefix of files");
  }
  if (type == PathType::other)
    fail_usage("this is a device or a pipe, not a file; use '-' to write to standard output");
  if (name_.size() > 255) fail_system("create it", path, ENAMETOOLONG);
  if (format.footprint == Footprint::file) refuse_file(name_);
}

std::string Destination::shown(const PlannedFile& file) const {
  return join_path(base_, file.path);
}

void Destination::refuse_file(const std::string& name) const {
  const PathType type = neighbours_->type(name);
  const std::string path = neighbours_->path_of(name);
  if (type == PathType::missing) return;
  if (type != PathType::file)
    throw Error(ErrorKind::usage, "this is in the way, and is not a file", path);
  if (!options_.force) fail_target_exists(path);
  neighbours_->require_replaceable(name);
}

// Null if there is none.
FolderPtr Destination::old_folder() const {
  const FolderPtr around = folder_at(parent_of(path_));
  const PathType type = around->type(name_);
  if (type == PathType::missing) return nullptr;
  if (type != PathType::folder)
    fail_usage("{} is written to a folder, but this is a file", format_.name);
  return around->child(name_);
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
  const FolderPtr old = old_folder();
  if (!old) return {};
  const Folder& folder = *old;
  // A checkpoint of another family is not ours to replace.
  Survey found{true, format_.folder.own_entries(folder, format_)};
  std::sort(found.own.begin(), found.own.end());
  const std::vector<std::string> names = folder.names();
  std::set_difference(names.begin(), names.end(), found.own.begin(), found.own.end(),
                      std::back_inserter(found.foreign));
  std::erase(found.foreign, manifest_entry_);
  if (!found.own.empty() && !options_.force) fail_target_exists(path_);
  if (found.own.empty() && !found.foreign.empty() && !format_.folder.shares_folder) {
    fail_usage(
        "the folder is not empty (it holds {}) and has no checkpoint that {} can replace, so not "
        "even {} replaces it",
        quote_some(found.foreign), format_.name, Option::force);
  }
  return found;
}

// Here `own` has paths, and not just the names of entries.
Destination::Survey Destination::survey_files(const OutputPlan& plan) const {
  const FolderPtr old = old_folder();
  if (!old) return {};
  Leftovers leftovers = format_.folder.leftovers(*old, plan);
  Survey found{true, std::move(leftovers.removed), {}, std::move(leftovers.warnings)};
  for (const PlannedFile& file : plan) {
    for (std::size_t end = 0; end != std::string::npos;) {
      end = file.path.find('/', end + 1);
      const std::string entry = file.path.substr(0, end);
      const PathType type = old->type(entry);
      if (type == PathType::missing) break;
      if (type != (end == std::string::npos ? PathType::file : PathType::folder))
        fail_usage("{} is in the way; move it first", quote(entry));
      if (type == PathType::file) found.own.push_back(entry);
    }
  }
  std::ranges::sort(found.own);
  found.own.erase(std::unique(found.own.begin(), found.own.end()), found.own.end());
  if (!found.own.empty() && !options_.force) fail_target_exists(path_);
  for (const std::string& name : old->names()) {
    if (name != manifest_entry_ && !consists_of(*old, name, found.own))
      found.foreign.push_back(name);
  }
  return found;
}

Change Destination::change_inside(const OutputPlan& plan, const Survey& found) const {
  Change change{goes_file_by_file() ? paths_of(plan) : top_level_entries(plan), {}, options_.force};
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

void Destination::admit(const OutputPlan& plan, bool is_among_others, SaveReport& report) {
  is_among_others_ = is_among_others;
  const Survey found = goes_file_by_file() ? survey_files(plan) : std::move(at_first_);
  const Change& change = replaced_ = change_inside(plan, found);
  for (const auto* names : {&change.installs, &change.removals}) {
    if (std::ranges::find(*names, manifest_entry_) != names->end()) fail_manifest_in_the_way();
  }
  swaps_folder_ = can_swap_folder(plan, found);
  home_ = swaps_folder_ ? parent_of(path_) : base_;
  for (const std::string& name : change.removals) report.removed.push_back(join_path(base_, name));
  if (const auto folder = is_folder_ ? old_folder() : neighbours_) {
    warn_of_shadows(*folder, plan.back().path, goes_file_by_file() ? found.own : change.removals,
                    report.warnings);
  }
  report.warnings.insert(report.warnings.end(), found.warnings.begin(), found.warnings.end());
  report.warnings.insert(report.warnings.end(), warnings_.begin(), warnings_.end());
}

bool Destination::can_swap_folder(const OutputPlan& plan, const Survey& found) const {
  // The manifest's own staging folder would be swapped away.
  if (!is_folder_ || !manifest_entry_.empty()) return false;
  const bool one_rename_inside = found.exists && plan.size() == 1 &&
                                 (found.own.empty() || found.own == std::vector{plan[0].path});
  if (!found.foreign.empty() || one_rename_inside) return false;
  // Without renames it gains nothing, except that several folders can share one commit.
  const FolderPtr around = folder_at(parent_of(path_));
  return (around->has_renames() || is_among_others_) && around->can_swap(name_);
}

std::unique_ptr<OutputFolder> Destination::add_output(Staging& staging, const OutputPlan& plan) {
  auto output = staging.add_output(subfolder(), std::exchange(replaced_, {}));
  std::uint64_t largest = 0;
  for (const PlannedFile& file : plan) largest = std::max(largest, file.bytes.size());
  output->expect(
      {plan.size(), largest, plan.back().path, options_.verify, is_among_others_, is_folder_});
  return output;
}

std::unique_ptr<OutputFolder> Destination::join_output(const std::string& token) const {
  return folder_at(home_)->join_output(token, subfolder(), options_.sync);
}

Location Destination::staged_location(const OutputFolder& output) const {
  const FolderPtr folder = output.read_back();
  return is_folder_ ? Location{folder, "", folder->path()} : locate(*folder, name_);
}

Change Destination::change(const OutputPlan& plan) const {
  const Survey found = !is_folder_ ? Survey{} : goes_file_by_file() ? survey_files(plan) : survey();
  Change change = swaps_folder_ ? Change{{name_}, {}, options_.force} : change_inside(plan, found);
  if (swaps_folder_ && !found.foreign.empty()) {
    fail(ErrorKind::io, "{} appeared in the folder during the save; nothing was replaced",
         quote_some(found.foreign));
  }
  change.files.reserve(plan.size());
  for (const PlannedFile& file : plan)
    change.files.push_back({join_path(swaps_folder_ ? name_ : ".", file.path), file.bytes.size()});
  return change;
}

}  // namespace ckpt

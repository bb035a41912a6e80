#include "check/opening.h"

#include <filesystem>

#include "formats/oneflow/formats.h"
#include "formats/oneflow/variables.h"
#include "storage/local/commit/journal.h"
#include "storage/opened_files.h"
#include "storage/path.h"

namespace ckpt {
namespace {

using Paths = std::vector<std::string>;

void add_untaken(const std::string& path, const std::string& real_path,
                 const std::set<std::string>& taken, Paths& paths) {
  const std::string key = normal_path(real_path);
  if (taken.contains(key) || base_name(path) == kSnapshotDone) return;
  const auto below = taken.lower_bound(key + '/');
  if (below == taken.end() || !below->starts_with(key + '/')) {
    paths.push_back(path == kStandardStream ? "./-" : path);
    return;
  }
  for (const std::string& name : list_folder(real_path))
    add_untaken(join_path(path, name), join_path(real_path, name), taken, paths);
}

Paths untaken_in(const std::string& path, const std::set<std::string>& taken) {
  Paths paths;
  if (!is_located_folder(path)) return paths;
  const FolderView folder(located(path));
  for (const std::string& name : folder.names())
    add_untaken(join_path(folder.path(), name), folder.locate(name), taken, paths);
  return paths;
}

}  // namespace

Opening::Opening(std::string path, const OpenOptions& options) : path_(std::move(path)) {
  OpenedFiles opened;
  try {
    checkpoint = open(path_, options);
  } catch (const Error& failure) {
    error = failure;
  }
  // That reader warns of every stray file, which spares listing each variable's folder again.
  took_all_ = checkpoint && checkpoint->format() == oneflow_dir_format().name &&
              checkpoint->warnings().empty() && is_located_folder(path_) &&
              FolderView(located(path_)).has_file(kSnapshotDone);
  if (took_all_) return;
  for (const std::string& file : opened.paths()) {
    if (base_name(file) != kJournalName) taken.insert(normal_path(file));
  }
  if (!checkpoint || !is_located_folder(path_)) return;
  // A reader may look into a file just to say that it leaves it out.
  const FolderView folder(located(path_));
  for (const Warning& warning : checkpoint->warnings())
    taken.erase(normal_path(folder.locate(warning.name)));
}

Paths Opening::other_files() const {
  return took_all_ ? Paths() : untaken_in(path_, taken);
}

Paths entries_in(const std::string& path) {
  return untaken_in(path, {});
}

std::string normal_path(const std::string& path) {
  // A checkpoint can have a million files, and most paths are normal already.
  if (path.find("./") == std::string::npos && path.find("//") == std::string::npos) return path;
  return std::filesystem::path(path).lexically_normal().string();
}

std::string located(const std::string& path) {
  const std::string name = base_name(path);
  return name.empty() ? path : FolderView(parent_of(path)).locate(name);
}

bool is_located_folder(const std::string& path) {
  return path != kStandardStream && path_type(located(path)) == PathType::folder;
}

}  // namespace ckpt

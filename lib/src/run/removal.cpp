#include "run/removal.h"

#include <algorithm>

#include "storage/local/commit/state_files.h"
#include "storage/local/entries.h"
#include "storage/local/file_status.h"
#include "storage/path.h"

namespace ckpt {
namespace {

void remove_in_place(std::vector<std::string> paths, const std::string& largest_file, bool& begun) {
  // Markers and indexes are files at the top, and without them no program takes the rest for whole.
  std::stable_partition(paths.begin(), paths.end(),
                        [](const std::string& path) { return !is_real_folder(path); });
  std::stable_partition(paths.begin(), paths.end(), [&](const std::string& path) {
    return path != largest_file && !largest_file.starts_with(path + '/');
  });
  for (const std::string& path : paths) {
    if (is_real_folder(path)) {
      std::vector<std::string> inside = list_folder(path);
      for (std::string& name : inside) name = join_path(path, name);
      remove_in_place(std::move(inside), largest_file, begun);
    }
    remove_if_there(path);
    begun = true;
  }
}

template <class Test>
bool every_file(const std::string& path, const Test& test) {
  if (!is_real_folder(path)) return !entry_exists(path) || test(path);
  const std::vector<std::string> names = list_folder(path);
  return std::all_of(names.begin(), names.end(), [&](const std::string& name) {
    return every_file(join_path(path, name), test);
  });
}

}  // namespace

bool is_one_file(const RunRecord& record) {
  return record.entries == std::vector{record.largest_file};
}

void remove_checkpoint(const std::string& folder, const RunRecord& record, const std::string& aside,
                       bool& begun) {
  std::vector<std::string> paths = record.entries;
  for (std::string& entry : paths) entry = join_path(folder, entry);
  if (paths.size() == 1 && !is_one_file(record) && try_rename(paths[0], aside)) {
    begun = true;
    paths = {aside};
  }
  remove_in_place(std::move(paths), join_path(folder, record.largest_file), begun);
}

bool is_rest_of(const std::string& folder, const RunRecord& record, const std::string& manifest) {
  const auto committed = time_written(manifest);
  const bool has_largest_file =
      fingerprint_of(join_path(folder, record.largest_file)) == record.fingerprint;
  const auto is_ours = [&](const std::string& path) {
    return has_largest_file && time_written(path) <= committed;
  };
  return std::all_of(record.entries.begin(), record.entries.end(), [&](const std::string& entry) {
    return every_file(join_path(folder, entry), is_ours);
  });
}

}  // namespace ckpt

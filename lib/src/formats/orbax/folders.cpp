#include "formats/orbax/folders.h"

#include <algorithm>
#include <tuple>

#include "base/text.h"
#include "formats/flax/reading.h"
#include "formats/orbax/ocdbt.h"
#include "formats/orbax/tree.h"

namespace ckpt {
namespace {

bool has_entry(const std::vector<std::string>& names, std::string_view name) {
  return std::binary_search(names.begin(), names.end(), name);
}

bool is_open_folder(const Folder& folder, const std::string& name) {
  return folder.access_error(name) == 0 && folder.type(name) == PathType::folder;
}

// "checkpoint_" of "checkpoint_10.orbax-checkpoint-tmp", and the rest up to that mark.
std::pair<std::string_view, std::string_view> split_step_name(std::string_view name) {
  name = name.substr(0, name.find(kUncommittedMark));
  const std::size_t digits = name.rfind('_') + 1;
  return {name.substr(0, digits), name.substr(digits)};
}

bool is_orbax_save(const Folder& parent, const std::string& name) {
  if (!is_open_folder(parent, name)) return false;
  const FolderPtr folder = parent.child(name);
  const std::vector<std::string> names = folder->names();
  return has_step_metadata(names) || is_orbax_tree(*folder, names) ||
         is_old_orbax_step(*folder, names);
}

}  // namespace

bool is_orbax_tree(const Folder& folder, const std::vector<std::string>& names) {
  if (has_entry(names, kTreeMetadata) || has_entry(names, kOcdbtManifest) ||
      has_entry(names, "_sharding"))
    return true;
  if (!has_entry(names, kAggregateFile) || folder.access_error(kAggregateFile) != 0 ||
      !folder.has_file(kAggregateFile))
    return false;
  // TensorFlow has a text file of that name.
  const SourcePtr file = folder.open(kAggregateFile);
  std::string head = read_string(*file, 0, std::min<std::uint64_t>(file->size(), 8));
  // The tree may be a short list of maps.
  if (head.size() > 1 && (head[0] & 0xF0) == 0x90) head.erase(0, 1);
  return starts_like_flax(head);
}

bool has_step_metadata(const std::vector<std::string>& names) {
  return has_entry(names, kStepMetadata);
}

bool is_old_orbax_step(const Folder& folder, const std::vector<std::string>& names) {
  constexpr std::size_t kMostItems = 8;
  if (names.size() > kMostItems) return false;
  std::vector<std::string> items = names;
  std::erase_if(items, [](const auto& name) { return name[0] == '.' || name == kCommitSuccess; });
  if (!std::ranges::all_of(items, [&](const auto& name) { return is_open_folder(folder, name); }))
    return false;
  bool has_tree = false;
  for (const std::string& name : items) {
    const FolderPtr item = folder.child(name);
    const std::vector<std::string> inside = item->names();
    if (has_step_metadata(inside)) return false;  // It is a checkpoint of its own.
    has_tree = has_tree || is_orbax_tree(*item, inside);
  }
  return has_tree;
}

std::vector<OrbaxStep> orbax_steps(const Folder& folder, const std::vector<std::string>& names) {
  std::vector<OrbaxStep> steps;
  for (const std::string& name : names) {
    const auto [prefix, digits] = split_step_name(name);
    const std::int64_t number = parse_integer(digits).value_or(-1);
    if (number >= 0 && name[0] != '.' && prefix != kOcdbtProcessPrefix)
      steps.push_back({number, name});
  }
  std::ranges::sort(steps, [](const OrbaxStep& a, const OrbaxStep& b) {
    return std::tie(a.number, a.name) > std::tie(b.number, b.name);
  });
  // Every folder is asked this, so only a few of its entries are looked into.
  constexpr std::size_t kMostTried = 3;
  for (std::size_t at = 0; at < std::min(steps.size(), kMostTried); ++at) {
    if (!is_orbax_save(folder, steps[at].name)) continue;
    const std::string prefix(split_step_name(steps[at].name).first);
    std::erase_if(
        steps, [&](const OrbaxStep& step) { return split_step_name(step.name).first != prefix; });
    return steps;
  }
  return {};
}

std::string_view missing_commit(const Folder& folder) {
  if (folder.canonical_path().find(kUncommittedMark) != std::string::npos) return "final name";
  // Where nothing is renamed, only that file and a time in the metadata mark the end.
  if (folder.has_file(kCommitSuccess) || !folder.has_file(kStepMetadata)) return {};
  Graph json;
  const Value time =
      json.find(read_orbax_json(json, folder, kStepMetadata), "commit_timestamp_nsecs");
  return json.is(time, Kind::none) ? kCommitSuccess : "";
}

}  // namespace ckpt

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "codecs/json.h"
#include "formats/common/parts.h"
#include "formats/common/shards/shards.h"
#include "formats/registry.h"
#include "formats/safetensors/structure.h"
#include "model/expect.h"
#include "model/flatten.h"
#include "model/glob.h"
#include "storage/path.h"
#include "storage/text_file.h"

namespace ckpt {
namespace {

/// An index file: which shard holds each tensor.
class Index {
 public:
  explicit Index(const Source& file) : root_(parse_json(json_, read_text(file))) {
    const Value map =
        expect_dict(json_, json_.find(root_, "weight_map"), "the index's \"weight_map\"");
    json_.for_each_entry(map, [&](Value key, Value value) {
      const std::string_view shard = expect_string(json_, value, "a shard's name");
      // Here, so that `--force` too takes such an index as damaged, and deletes nothing by its
      // word.
      if (!stays_inside(shard))
        fail_damaged("the shard {} lies outside the index's folder", quote(shard));
      entries_.emplace_back(json_.text(key), shard);
      shards_.emplace(shard);
    });
  }

  void restore_nesting(Contents& contents) const {
    const Value metadata = json_.find(root_, "metadata");
    if (!json_.is(metadata, Kind::dict)) return;
    json_.for_each_entry(metadata, [&](Value key, Value value) {
      if (!json_.text(key).starts_with(kStructureKeyPrefix)) return;
      restore_structure(contents, json_.text(key),
                        expect_string(json_, value, "the recorded nesting"));
    });
  }

  const std::vector<std::pair<std::string_view, std::string_view>>& entries() const {
    return entries_;
  }
  const std::set<std::string>& shards() const { return shards_; }

 private:
  Graph json_;
  Value root_;
  std::vector<std::pair<std::string_view, std::string_view>> entries_;
  std::set<std::string> shards_;
};

Contents read_shard(const Folder& folder, const std::string& name, const std::string& format) {
  if (name.ends_with(".json") || !folder.has_file(name))
    fail_damaged("{} is not a file of tensors", quote(name));
  OpenOptions options;
  options.format = format;
  return read_contents(locate(folder, name), options);
}

// Other loaders take every such file in the folder, so one that is not read may well be meant.
void warn_of_forgotten_shards(Contents& contents, const Folder& folder,
                              const std::set<std::string>& read) {
  if (read.empty()) return;
  const std::string& model = *read.begin();
  const std::string suffix = model.substr(std::min(model.rfind('.'), model.size()));
  const std::string stem = model.substr(0, model.find_first_of("-."));
  const std::vector<std::string> names = folder.names();
  std::vector<std::string> unread;
  std::copy_if(names.begin(), names.end(), std::back_inserter(unread),
               [&](const std::string& name) {
                 const bool looks_like_shard = name.find("-of-") != std::string::npos ||
                                               name.starts_with(stem + "-") ||
                                               (read.size() > 1 && suffix == ".safetensors" &&
                                                name.find("optimizer") == std::string::npos);
                 return !suffix.empty() && name.ends_with(suffix) && looks_like_shard &&
                        !read.contains(name);
               });
  for (const std::string& name : names) {
    if (unread.empty() || !name.ends_with(kIndexSuffix) || !folder.has_file(name)) continue;
    // A damaged index of another set is no reason to refuse this one.
    damage_in([&] {
      const Index other(*folder.open(name));
      std::erase_if(unread, [&](const std::string& file) { return other.shards().contains(file); });
    });
  }
  for (const std::string& name : unread) {
    contents.warn("unlisted-shard", name,
                  fmt::format("{} lies among the weights, but no index lists it, so it is not read",
                              quote(name)));
  }
}

Contents read_index(const Folder& folder, const Index& index, const std::string& format) {
  require_parts(folder, index.shards(), "shard");
  Contents contents;
  std::map<std::pair<std::string_view, std::string>, Value> found;
  read_parts(
      folder, index.shards(),
      [&](const std::string& name) { return read_shard(folder, name, format); },
      [&](const std::string& name, const Contents& shard) {
        contents.format = shard.format;
        for (Named& leaf : named_leaves(contents.graph, contents.absorb(shard)))
          found.emplace(std::pair(std::string_view(name), std::move(leaf.name)), leaf.value);
      });
  std::vector<Named> entries;
  bool has_slashes = false;
  for (const auto& [name, shard] : index.entries()) {
    std::string own(name);
    // The index of Flax's shards joins the levels of a name with slashes.
    if (shard.ends_with(".msgpack") && !found.contains({shard, own}))
      std::ranges::replace(own, '/', '.');
    has_slashes = has_slashes || own != name;
    const auto entry = found.extract({shard, own});
    if (entry.empty())
      fail_damaged("the index puts {} in {}, which does not hold it", quote(name), quote(shard));
    entries.push_back({own, entry.mapped()});
  }
  // Loaders take everything in a shard, listed or not.
  for (const auto& [place, value] : found) {
    contents.warn("unlisted-tensor", place.second,
                  fmt::format("{} is in {}, but the index does not say so", quote(place.second),
                              quote(place.first)));
    entries.push_back({place.second, value});
  }
  contents.root = add_flat_dict(contents.graph, entries, kAbsent, "joining the shards");
  warn_of_forgotten_shards(contents, folder, index.shards());
  index.restore_nesting(contents);
  if (contents.format.empty()) contents.format = model_folder_formats()[0]->name;
  // Only safetensors' shards have a record of their nesting.
  contents.just_weights =
      has_slashes || format_named(contents.format).abilities.structure != Structure::plain_values;
  contents.properties.emplace_back("shards", std::to_string(index.shards().size()));
  return contents;
}

}  // namespace

std::optional<Contents> read_sharded(Input& input) {
  const bool is_index =
      input.has_suffix(kIndexSuffix) ||
      (input.has_suffix(".json") && input.head().find("\"weight_map\"") != std::string_view::npos);
  if (!input.is_file() || !is_index) return std::nullopt;
  return read_index(input.neighbours(), Index(*input.file()), input.options().format);
}

Contents read_weights(const Folder& folder, const std::string& file, const std::string& format) {
  if (file.ends_with(".json")) {
    return in_file(folder.path_of(file),
                   [&] { return read_index(folder, Index(*folder.open(file)), format); });
  }
  Contents contents = read_shard(folder, file, format);
  warn_of_forgotten_shards(contents, folder, {file});
  return contents;
}

void warn_if_one_shard(Contents& contents) {
  // Its reader has found the others itself.
  if (find_pair(contents.properties, "parts") != nullptr) return;
  const std::string name = base_name(contents.path);
  if (!glob_matches(R"(*-?????-of-?????.*)", name) || glob_matches("*-of-00001.*", name)) return;
  contents.warn(
      "one-shard", name,
      fmt::format(
          "{} is named as one shard of several; name its folder or its index to read them all",
          quote(name)));
}

std::vector<std::string> sharded_entries(const Folder& folder, const Format& format) {
  const std::string single(format.model_file);
  const std::string index = single + std::string(kIndexSuffix);
  const std::size_t dot = single.rfind('.');
  const std::string pattern = single.substr(0, dot) + R"(-?????-of-?????)" + single.substr(dot);
  std::set<std::string> listed;
  try {
    if (folder.has_file(index)) listed = Index(*folder.open(index)).shards();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::io) throw;
    listed.clear();  // A damaged index can be replaced too; its shards are known by their names.
  }
  std::vector<std::string> names = folder.names();
  std::erase_if(names, [&](const std::string& name) {
    const bool is_listed = name.ends_with(single.substr(dot)) && listed.contains(name);
    return !(name == single || name == index || is_listed || glob_matches(pattern, name)) ||
           !folder.has_file(name);
  });
  return names;
}

}  // namespace ckpt

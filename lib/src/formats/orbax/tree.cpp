#include "formats/orbax/tree.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "codecs/json.h"
#include "codecs/numpy_types.h"
#include "formats/common/nest.h"
#include "formats/flax/reading.h"
#include "formats/flax/terms.h"
#include "formats/orbax/arrays.h"
#include "model/expect.h"
#include "model/names.h"
#include "storage/opened_files.h"
#include "storage/text_file.h"

namespace ckpt {
namespace {

constexpr std::string_view kStringsFile = "_strings.json";

struct OrbaxLeaf {
  std::string name;
  std::string_view type;  ///< Empty if only a placeholder tells of it.
  bool is_stored = true;  ///< As an array or a string, rather than in the aggregate file.
  Value place = kAbsent;  ///< Its path in the metadata, or else its placeholder.
};

class OrbaxTreeReader {
 public:
  OrbaxTreeReader(const Folder& folder, Contents& contents)
      : folder_(folder), contents_(contents), graph_(contents.graph) {}

  Value read(std::shared_ptr<ZstdChunks> zstd) && {
    const Value metadata = json_file(kTreeMetadata);
    const Value aggregate = read_aggregate();
    if (metadata == kAbsent && aggregate == kAbsent)
      fail_damaged("{}, which lists the tree, is missing", kTreeMetadata);
    if (is_set(metadata, "use_ocdbt")) folder_.require_files({std::string(kOcdbtManifest)}, "file");
    strings_ = json_file(kStringsFile);
    const std::vector<OrbaxLeaf> leaves =
        metadata == kAbsent
            ? placeholders(aggregate)
            : in_file(folder_.path_of(kTreeMetadata), [&] { return listed(metadata); });
    require_distinct(leaves);

    ZarrArrays arrays(folder_, zeros_stored(metadata), std::move(zstd));
    Prefetcher ahead(is_remote_folder(folder_), leaves.size(),
                     [&](std::size_t at, const Prefetcher::Want& want) {
                       if (leaves[at].is_stored) arrays.want(leaves[at].name, want);
                     });
    Nest nest(graph_);
    for (std::size_t at = 0; at < leaves.size(); ++at) {
      ahead.reach(at);
      const OrbaxLeaf& leaf = leaves[at];
      in_tensor(leaf.name, [&] {
        const Value value = leaf.is_stored ? stored(leaf, arrays) : unstored(leaf);
        if (metadata == kAbsent) return graph_.replace(leaf.place, value);
        // A lone value has an empty path.
        json_.items(leaf.place).empty() ? nest.add(KeyPath(), value)
                                        : nest.add(json_, leaf.place, leaf.name, value);
      });
    }
    arrays.add_warnings(contents_);
    for (const std::string& name : folder_.names()) {
      if (!arrays.owns(name)) pass_over_orbax_entry(folder_, name, contents_);
    }
    if (metadata == kAbsent) return aggregate;
    warn_of_unlisted(leaves);
    warn_of_custom_metadata(json_, metadata, contents_);
    return nest.finish();
  }

 private:
  Value json_file(std::string_view name) {
    return folder_.has_file(name) ? read_orbax_json(json_, folder_, name) : kAbsent;
  }

  bool is_set(Value object, std::string_view key) const {
    const Value flag = json_.find(object, key);
    return json_.is(flag, Kind::boolean) && json_.integer(flag) != 0;
  }

  ZerosStored zeros_stored(Value metadata) const {
    if (is_set(metadata, "store_array_data_equal_to_fill_value")) return ZerosStored::always;
    // Any TensorStore that is recent enough to know Zarr 3 does that.
    return json_.find(metadata, "use_zarr3") != kAbsent ? ZerosStored::without_fill_value
                                                        : ZerosStored::unknown;
  }

  Value read_aggregate() {
    if (!folder_.has_file(kAggregateFile)) return kAbsent;
    const Value root = in_file(folder_.path_of(kAggregateFile), [&] {
      return read_flax_tree(graph_, folder_.open(kAggregateFile));
    });
    for (Named& leaf : named_leaves(graph_, root))
      aggregated_.emplace(std::move(leaf.name), leaf.value);
    return root;
  }

  std::vector<OrbaxLeaf> placeholders(Value aggregate) const {
    std::vector<OrbaxLeaf> leaves;
    for_each_leaf(graph_, aggregate, [&](const std::string&, Value value) {
      if (const auto name = orbax_placeholder(graph_, value))
        leaves.push_back({std::string(*name), "", true, value});
    });
    return leaves;
  }

  std::vector<OrbaxLeaf> listed(Value metadata) {
    std::vector<OrbaxLeaf> leaves;
    const Value tree = expect_dict(json_, json_.find(metadata, "tree_metadata"), "tree_metadata");
    json_.for_each_entry(tree, [&](Value, Value entry) { leaves.push_back(leaf_of(entry)); });
    return leaves;
  }

  OrbaxLeaf leaf_of(Value entry) {
    constexpr std::int64_t kSequenceIndex = 1;
    std::vector<std::string> labels;
    std::vector<Value> path;
    for (const Value step :
         expect_sequence(json_, json_.find(entry, "key_metadata"), "key_metadata")) {
      const Value key = json_.find(step, "key");
      const auto index = parse_integer(labels.emplace_back(expect_string(json_, key, "a key")));
      const bool is_index =
          expect_integer(json_, json_.find(step, "key_type"), "key_type") == kSequenceIndex;
      path.push_back(is_index && index ? json_.add_integer(*index) : key);
    }
    const Value facts = json_.find(entry, "value_metadata");
    return {join(labels, "."), expect_string(json_, json_.find(facts, "value_type"), "value_type"),
            !is_set(facts, "skip_deserialize"), json_.add_container(Kind::tuple, path)};
  }

  static void require_distinct(const std::vector<OrbaxLeaf>& leaves) {
    std::set<std::string_view> names;
    for (const OrbaxLeaf& leaf : leaves) {
      if (!leaf.is_stored || names.insert(leaf.name).second) continue;
      fail_damaged("two values are named {}, and Orbax has stored one over the other",
                   quote(leaf.name));
    }
  }

  // The name is taken as a JSON pointer, in which a slash begins a level.
  Value string_named(const std::string& name) const {
    Value value = strings_;
    for (const std::string_view key : split(name, '/')) value = json_.find(value, key);
    if (value == kAbsent) value = json_.find(strings_, name);
    return json_.is(value, Kind::string) ? value : kAbsent;
  }

  Value stored(const OrbaxLeaf& leaf, ZarrArrays& arrays) {
    if (leaf.type == "string" || leaf.type.empty()) {
      const Value text = string_named(leaf.name);
      if (text != kAbsent) return graph_.add_string(json_.text(text));
      if (!leaf.type.empty()) fail_damaged("its text is missing from {}", kStringsFile);
    }
    const std::optional<Tensor> tensor = arrays.read(leaf.name);
    const bool is_scalar = leaf.type == "scalar";
    if (!tensor) {
      if (is_scalar || leaf.type.empty() || leaf.type == "jax.Array" || leaf.type == "np.ndarray")
        fail_damaged("its array is missing");
      fail_unsupported("values of the type {} are not supported", quote(leaf.type));
    }
    return is_scalar && tensor->shape.empty() && family(tensor->dtype) != Family::complex
               ? add_scalar_number(graph_, *tensor)
               : graph_.add_tensor({.view = *tensor});
  }

  Value unstored(const OrbaxLeaf& leaf) {
    if (leaf.type == "None") return graph_.add_none();
    if (leaf.type == "Dict") return graph_.add_dict();
    if (leaf.type == "List") return graph_.add_container(Kind::list);
    if (leaf.type == "Tuple" || leaf.type == "NamedTuple") return graph_.add_container(Kind::tuple);
    const auto [first, last] = aggregated_.equal_range(leaf.name);
    if (first == last || orbax_placeholder(graph_, first->second))
      fail_damaged("it is missing from the file {}", quote(kAggregateFile));
    if (std::next(first) != last) fail_damaged("two values have this name");
    return first->second;
  }

  void warn_of_unlisted(const std::vector<OrbaxLeaf>& leaves) {
    for (const OrbaxLeaf& leaf : leaves) aggregated_.erase(leaf.name);
    for (const auto& [name, value] : aggregated_) {
      if (graph_.kind(value) == Kind::none || graph_.is_sequence(value) ||
          graph_.is(value, Kind::dict))
        continue;
      contents_.warn("unlisted-tensor", name,
                     fmt::format("{} is in the file {}, but not in {}, so it is not read",
                                 quote(name), quote(kAggregateFile), kTreeMetadata));
    }
  }

  const Folder& folder_;
  Contents& contents_;
  Graph& graph_;
  Graph json_;
  Value strings_ = kAbsent;
  std::multimap<std::string, Value> aggregated_;
};

}  // namespace

Value read_orbax_tree(const Folder& folder, Contents& contents, std::shared_ptr<ZstdChunks> zstd) {
  return OrbaxTreeReader(folder, contents).read(std::move(zstd));
}

Value read_orbax_json(Graph& graph, const Folder& folder, std::string_view name) {
  return in_file(folder.path_of(name),
                 [&] { return parse_users_json(graph, read_text(*folder.open(name))); });
}

void pass_over_orbax_entry(const Folder& folder, const std::string& name, Contents& contents) {
  constexpr std::string_view kOwn[] = {
      kTreeMetadata, kStepMetadata,     kCommitSuccess, kAggregateFile,     kStringsFile, "d",
      "_sharding",   "array_metadatas", kOcdbtManifest, "orbax.checkpoint", "descriptor"};
  if (std::ranges::count(kOwn, name) > 0 || name.starts_with(kOcdbtProcessPrefix)) {
    // So that a check of the folder does not take old nodes of the index for checkpoints.
    OpenedFiles::note(folder, name);
    return;
  }
  // Old versions make a folder for every value.
  const bool is_empty = folder.type(name) == PathType::folder && folder.names_in(name).empty();
  if (!name.starts_with('.') && !is_empty) warn_of_stray(contents, folder.path_of(name));
}

void warn_of_custom_metadata(const Graph& json, Value metadata, Contents& contents) {
  const Value custom = json.find(metadata, "custom_metadata");
  if (custom != kAbsent && !json.items(custom).empty())
    contents.warn("metadata-left-behind", "", "the checkpoint's custom_metadata is not read");
}

}  // namespace ckpt

// The folder of `torch.distributed.checkpoint`.
#include <algorithm>
#include <deque>
#include <set>
#include <unordered_map>

#include "base/text.h"
#include "formats/common/parts.h"
#include "formats/dcp/common.h"
#include "formats/dcp/formats.h"
#include "formats/dcp/megatron.h"
#include "formats/dcp/torch_files.h"
#include "formats/dcp/torch_items.h"
#include "formats/dcp/writing.h"
#include "formats/torch/formats.h"
#include "model/expect.h"
#include "model/glob.h"
#include "model/tensor.h"
#include "sources/basic.h"
#include "sources/concat.h"
#include "storage/remote/reading/prefetch.h"
#include "storage/remote/remote_file.h"

namespace ckpt {
namespace {

bool is_torch_data_file(std::string_view name) {
  return glob_matches("__*_*.distcp", name);
}

// A save without collectives leaves one for each rank.
bool is_rank_metadata(std::string_view name) {
  return glob_matches("__*.metadata", name);
}

bool owns_name(const std::string& name) {
  return name == kTorchMetadata || is_rank_metadata(name) || is_torch_data_file(name);
}

bool has_torch_files(Input& input) {
  return std::ranges::any_of(input.entries(), owns_name);
}

Evidence probe_torch_folder(Input& input) {
  const bool found = input.is_folder() && (has_torch_files(input) || is_megatron_folder(input));
  return found ? Evidence::suffix : Evidence::none;
}

std::vector<std::string> torch_dcp_files(const Folder& folder, const Format& /*format*/) {
  std::vector<std::string> files = folder.names();
  std::erase_if(files, [&](const std::string& name) {
    // Megatron can put a prefix before a data file's name.
    return !(owns_name(name) || glob_matches("*__*_*.distcp", name)) || !folder.has_file(name);
  });
  if (!files.empty()) std::ranges::move(megatron_files(folder), std::back_inserter(files));
  return files;
}

std::vector<std::string> metadata_files(const Folder& folder) {
  if (folder.has_file(kTorchMetadata)) return {std::string(kTorchMetadata)};
  std::vector<std::string> files = folder.names();
  std::erase_if(files, [](const std::string& name) { return !is_rank_metadata(name); });
  if (files.empty()) fail_unfinished("the folder has no .metadata, which torch writes last");
  for (const std::string& name : folder.names()) {
    const std::string own = name.substr(0, name.rfind('_')).append(kTorchMetadata);
    if (is_torch_data_file(name) && !folder.has_file(own))
      fail_unfinished("{} is there, but its rank's {} is missing", quote(name), quote(own));
  }
  std::stable_sort(files.begin(), files.end(),
                   [](const auto& a, const auto& b) { return a.size() < b.size(); });
  return files;
}

class TorchReader {
 public:
  explicit TorchReader(const Input& input)
      : input_(input), folder_(dcp_folder(input)), items_(folder_, contents_) {
    contents_.framework = Framework::torch;
    const std::vector<std::string> names = metadata_files(folder_);
    Prefetcher heads = prefetch_heads(
        folder_, names.size(), [&](std::size_t item) { return names[item]; }, kRemoteHeadSize);
    EntryNames by_name;
    // Only an index is kept of each: with very many tensors, their pieces need the room.
    for (std::size_t i = 0; i < names.size(); ++i) {
      heads.reach(i);
      const Contents metadata =
          read_dcp_metadata(folder_, names[i],
                            {"torch.distributed.checkpoint.", "torch.distributed._shard.",
                             "pathlib.PosixPath", "pathlib._local.PosixPath"},
                            contents_);
      index_entries(metadata.graph, metadata.root, by_name);
      index_locations(metadata.graph, metadata.root, by_name);
      index_megatron_shapes(metadata.graph, metadata.root);
      index_empty_dicts(metadata.graph, metadata.root);
    }
    require_parts(folder_, files_, "data file");
  }

  Contents read() && {
    Nest nest(contents_.graph);
    Prefetcher indexes(is_remote_folder(folder_), entries_.size(),
                       [&](std::size_t item, const Prefetcher::Want& want) {
                         want_indexes_of(entries_[item], want);
                       });
    for (std::size_t i = 0; i < entries_.size(); ++i) {
      indexes.reach(i);
      Entry entry = std::move(entries_[i]);
      std::ranges::stable_sort(entry.locations, {}, &Stored::offset);
      in_tensor(entry.name, [&] {
        nest.add(entry.path,
                 entry.dtype ? read_tensor(entry) : items_.value(location_of(entry, {})));
      });
    }
    for (const KeyPath& path : empty_dicts_) nest.add(path, contents_.graph.add_dict());
    // Megatron records no paths, which spares most folders the requests for its files.
    if (!has_paths_ || is_old_megatron_)
      read_megatron_files(input_, is_old_megatron_, contents_, nest);
    contents_.root = nest.finish();
    contents_.properties.emplace_back("data files", std::to_string(files_.size()));
    if (!repeated_.empty()) {
      contents_.warn("stored-by-several-ranks", *repeated_.begin(),
                     fmt::format("several ranks stored {}; the lowest rank's copy is read",
                                 quote_some({repeated_.begin(), repeated_.end()})));
    }
    return std::move(contents_);
  }

 private:
  struct Stored {
    Shape offset;
    ItemLocation location;
  };

  struct Entry {
    std::string name;
    KeyPath path;
    std::optional<DType> dtype = {};  // Unset for a value that is not a tensor.
    Shape shape = {};
    std::vector<std::pair<Shape, Shape>> boxes = {};
    std::vector<Stored> locations = {};
  };

  using EntryNames = std::unordered_map<std::string_view, Entry*>;

  void index_locations(const Graph& graph, Value root, const EntryNames& by_name) {
    graph.for_each_entry(
        expect_dict(graph, field_of(graph, root, "storage_data"), "the metadata's storage_data"),
        [&](Value index, Value info) {
          const auto number = [&](std::string_view key) {
            return static_cast<std::uint64_t>(
                expect_integer(graph, field_of(graph, info, key), "a piece's place in its file"));
          };
          ItemLocation location{
              std::string(
                  expect_string(graph, field_of(graph, info, "relative_path"), "a piece's file")),
              number("offset"), number("length")};
          for (const Value transform :
               graph.items(field_of(graph, info, "transform_descriptors"))) {
            if (!graph.is_string(transform, "stream.zstd/1") || std::exchange(location.zstd, true))
              fail_unsupported("the data is stored through {}; only stream.zstd/1 is known",
                               quote(expect_string(graph, transform, "a transform")));
          }
          files_.insert(location.file);
          const std::string_view name =
              expect_string(graph, field_of(graph, index, "fqn"), "a piece's name");
          const Value offset = field_of(graph, index, "offset");
          const auto entry = by_name.find(name);
          if (entry == by_name.end()) return;
          entry->second->locations.push_back(
              {offset == kAbsent ? Shape{} : expect_shape(graph, offset, "a piece's offset"),
               std::move(location)});
        });
  }

  void index_entries(const Graph& graph, Value root, EntryNames& by_name) {
    std::map<std::string_view, Value> paths;
    if (const Value table = field_of(graph, root, "planner_data"); graph.is(table, Kind::dict))
      graph.for_each_entry(table,
                           [&](Value key, Value path) { paths.emplace(graph.text(key), path); });
    has_paths_ = has_paths_ || !paths.empty();
    graph.for_each_entry(
        expect_dict(graph, field_of(graph, root, "state_dict_metadata"),
                    "the metadata's state_dict_metadata"),
        [&](Value key, Value description) {
          const std::string_view name = expect_string(graph, key, "a name");
          in_tensor(name, [&] {
            if (!by_name.contains(name)) {
              entries_.push_back({std::string(name), key_path_of(graph, paths[name], name)});
              by_name.emplace(entries_.back().name, &entries_.back());
            }
            if (field_of(graph, description, "chunks") != kAbsent)
              describe_tensor(graph, description, *by_name.at(name));
          });
        });
  }

  void index_megatron_shapes(const Graph& graph, Value root) {
    const Value table = field_of(graph, root, "mcore_data");
    if (table == kAbsent) return;
    is_old_megatron_ = true;
    graph.for_each_entry(
        expect_dict(graph, table, "the metadata's mcore_data"), [&](Value key, Value facts) {
          const Value shape = graph.find(facts, "nd_reformulated_orig_global_shape");
          if (shape == kAbsent) return;
          folded_shapes_[std::string(expect_string(graph, key, "a name"))] =
              expect_shape(graph, shape, "a shape in mcore_data");
        });
  }

  void index_empty_dicts(const Graph& graph, Value root) {
    const Value paths = field_of(graph, root, kEmptyDicts);
    if (paths == kAbsent) return;
    for (const Value path : expect_sequence(graph, paths, "the metadata's empty dicts"))
      empty_dicts_.push_back(key_path_of(graph, path, {}));
  }

  static void describe_tensor(const Graph& graph, Value description, Entry& entry) {
    const DType dtype = dtype_in(graph, field_of(graph, description, "properties"));
    const Shape shape = expect_shape(graph, field_of(graph, description, "size"), "its shape");
    if (entry.dtype && (entry.dtype != dtype || entry.shape != shape))
      fail_damaged("one rank has it as {}, and another as {}", describe(*entry.dtype, entry.shape),
                   describe(dtype, shape));
    entry.dtype = dtype;
    entry.shape = shape;
    for (const Value chunk :
         expect_sequence(graph, field_of(graph, description, "chunks"), "its pieces")) {
      entry.boxes.emplace_back(
          expect_shape(graph, field_of(graph, chunk, "offsets"), "a piece's offset"),
          expect_shape(graph, field_of(graph, chunk, "sizes"), "a piece's shape"));
    }
  }

  static DType dtype_in(const Graph& graph, Value properties) {
    if (!graph.is(properties, Kind::object)) fail_damaged("its properties are missing");
    const Value symbol =
        expect_sequence(graph, graph.part(properties, Part::state), "its properties", 1)[0];
    if (!graph.is(symbol, Kind::symbol)) fail_damaged("its dtype is not a dtype");
    if (const auto dtype = dtype_named(graph.symbol_name(symbol))) return *dtype;
    fail_unsupported("the dtype {} is not supported", quote(graph.dotted_name(symbol)));
  }

  // The entry's locations are sorted.
  const ItemLocation& location_of(const Entry& entry, const Shape& offset) {
    const auto end = entry.locations.end();
    const auto found = std::ranges::lower_bound(entry.locations, offset, {}, &Stored::offset);
    if (found == end || found->offset != offset)
      fail_damaged("the metadata names no file for its piece at {}", format_shape(offset));
    if (found + 1 != end && found[1].offset == offset) repeated_.emplace(entry.name);
    return found->location;
  }

  void want_indexes_of(const Entry& entry, const Prefetcher::Want& want) const {
    std::set<Shape> offsets;
    for (const auto& [offset, item] : entry.locations) {
      if (offsets.insert(offset).second && (!item.zstd || !entry.dtype))
        want_ends_of_item(slice(folder_.open(item.file), item.offset, item.length), want);
    }
  }

  Value read_tensor(const Entry& entry) {
    const std::string& name = entry.name;
    const DType dtype = entry.dtype.value();
    TensorNode node;
    std::vector<TensorBox> pieces;
    // Without collectives, each rank that has a copy lists its box.
    for (const auto& [offset, shape] : std::set(entry.boxes.begin(), entry.boxes.end())) {
      if (element_count(shape) > 0)
        pieces.push_back(
            {offset, shape, items_.piece(location_of(entry, offset), name, dtype, shape)});
    }
    node.view = concat_boxes(dtype, entry.shape, pieces);
    if (const auto folded = folded_shapes_.find(name); folded != folded_shapes_.end())
      node.view = fold_megatron_blocks(dtype, entry.shape, pieces, folded->second);
    return contents_.graph.add_tensor(std::move(node));
  }

  const Input& input_;
  const Folder& folder_;
  Contents contents_;
  TorchItems items_;
  std::set<std::string> files_;
  std::set<std::string> repeated_;
  std::deque<Entry> entries_;
  std::vector<KeyPath> empty_dicts_;
  bool has_paths_ = false;
  bool is_old_megatron_ = false;
  std::map<std::string, Shape> folded_shapes_;
};

Contents read(Input& input) {
  if (input.is_file() && is_torch_data_file(input.name()))
    fail_unsupported("this is one rank's part of a distributed checkpoint; name the folder");
  if (input.is_folder() && !has_torch_files(input)) {
    if (auto contents = read_megatron_folder(input)) return std::move(*contents);
  }
  return TorchReader(input).read();
}

Abilities torch_dcp_abilities() {
  std::vector<DType> dtypes = torch_format().abilities.dtypes;
  std::erase_if(dtypes, [](DType dtype) { return family(dtype) == Family::quantized; });
  return {.structure = Structure::python_objects,
          .dtypes = std::move(dtypes),
          .needs_distinct_names = false,
          .rebuilds_dicts = true,
          .name_problem = dcp_name_problem,
          .leaf_problem = [](const Graph& graph, Value leaf) -> std::string_view {
            return is_leaf(graph, leaf) ? "" : "values that contain themselves";
          }};
}

}  // namespace

Format torch_dcp_format() {
  return {.name = "torch-dcp",
          .description = "a folder of torch.distributed.checkpoint, read as whole tensors",
          .framework = Framework::torch,
          .footprint = Footprint::folder,
          // Each iteration of a run is a checkpoint of its own.
          .folder = {.own_entries = torch_dcp_files,
                     .marker = kTorchMetadata,
                     .is_lookalike = is_megatron_run},
          .abilities = torch_dcp_abilities(),
          .options = {Option::ranks, Option::split},
          .owns_name = owns_name,
          .probe = probe_torch_folder,
          .read = read,
          .adapt = adapt_to_torch_dcp,
          .write = write_torch_dcp};
}

}  // namespace ckpt

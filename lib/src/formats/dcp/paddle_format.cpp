// The folder of `paddle.distributed.save_state_dict`.
#include <algorithm>
#include <set>

#include "base/text.h"
#include "formats/common/parts.h"
#include "formats/dcp/common.h"
#include "formats/dcp/formats.h"
#include "formats/dcp/writing.h"
#include "formats/paddle/pickle.h"
#include "formats/registry.h"
#include "model/expect.h"
#include "model/names.h"
#include "model/tensor.h"
#include "sources/basic.h"
#include "sources/concat.h"

namespace ckpt {
namespace {

constexpr std::string_view kMetadataSuffix = ".metadata";

// Of "ID.metadata".
std::optional<std::int64_t> id_of_metadata(std::string_view name) {
  return name.ends_with(kMetadataSuffix) ? parse_integer(without_suffix(name, kMetadataSuffix))
                                         : std::nullopt;
}

bool is_paddle_data_file(std::string_view name) {
  const std::string stem = without_suffix(name, ".distcp");
  const std::vector<std::string_view> numbers = split(stem, '_');
  return stem != name && numbers.size() == 2 && parse_integer(numbers[0]) &&
         parse_integer(numbers[1]);
}

bool is_paddle_dcp_file(const std::string& name) {
  return id_of_metadata(name) || is_paddle_data_file(name);
}

// Paddle loads the highest id, so none can stay beside the new checkpoint.
std::vector<std::string> paddle_dcp_files(const Folder& folder, const Format& /*format*/) {
  std::vector<std::string> files = folder.names();
  std::erase_if(files, [&](const std::string& name) {
    return !is_paddle_dcp_file(name) || !folder.has_file(name);
  });
  std::vector<std::string> metadata = files;
  std::erase_if(metadata, is_paddle_data_file);
  if (metadata.size() > 1) {
    fail_usage("the folder holds several checkpoints ({}), and a save replaces just one",
               quote_some(metadata));
  }
  return files;
}

Evidence probe_paddle_folder(Input& input) {
  if (!input.is_folder()) return Evidence::none;
  return std::ranges::any_of(input.entries(), is_paddle_dcp_file) ? Evidence::suffix
                                                                  : Evidence::none;
}

// Each save into a folder can take a new id. The highest is the latest.
std::string metadata_file(const Input& input, Contents& contents) {
  if (input.is_file()) return input.name();
  std::map<std::int64_t, std::string> by_id;
  for (const std::string& name : input.folder().names()) {
    if (const auto id = id_of_metadata(name)) by_id.emplace(*id, name);
  }
  if (by_id.empty()) fail_unfinished("the folder has data files but no ID.metadata");
  const std::string& latest = by_id.rbegin()->second;
  if (by_id.size() > 1) {
    const std::string& other = std::next(by_id.rbegin())->second;
    contents.warn("several-checkpoints", other,
                  fmt::format("read {}; to read another, such as {}, name that file", quote(latest),
                              quote(other)));
  }
  return latest;
}

/// Which part of a tensor a rank has: a box, or a range of the box's elements in C order.
struct Share {
  Shape offset;
  Shape range;
  Shape shape;  // Empty in older indexes.

  auto operator<=>(const Share&) const = default;
};

Share local_part_of(const Graph& graph, Value object) {
  const auto optional_shape = [&](std::string_view key) {
    const Value value = field_of(graph, object, key);
    return value == kAbsent ? Shape{} : expect_shape(graph, value, key);
  };
  return {expect_shape(graph, field_of(graph, object, "global_offset"), "global_offset"),
          optional_shape("flattened_range"), optional_shape("local_shape")};
}

class PaddleReader {
 public:
  explicit PaddleReader(const Input& input)
      : folder_(dcp_folder(input)),
        name_(metadata_file(input, contents_)),
        metadata_(read_dcp_metadata(folder_, name_,
                                    {"paddle.distributed.checkpoint.metadata.",
                                     "paddle.distributed.flex_checkpoint.dcp.metadata."},
                                    contents_)) {
    contents_.framework = Framework::paddle;
    std::set<std::string> files;
    graph().for_each_entry(table("storage_metadata"), [&](Value index, Value file) {
      const Value replica = field_of(graph(), index, "replica_id");
      if (replica != kAbsent && expect_integer(graph(), replica, "replica_id") != 0) return;
      const std::string_view key =
          expect_string(graph(), field_of(graph(), index, "tensor_key"), "tensor_key");
      locations_[{key, local_part_of(graph(), index)}] =
          *files.emplace(expect_string(graph(), file, "a piece's file")).first;
    });
    require_parts(folder_, files, "data file");
    read_parts(
        folder_, files,
        [&](const std::string& file) { return read_contents(locate(folder_, file), {}); },
        [&](const std::string& file, const Contents& data) { add_data_file(file, data); });
    contents_.properties.emplace_back("data files", std::to_string(files.size()));
  }

  Contents read() && {
    std::map<std::string_view, Value> paths;
    if (field_of(graph(), metadata_.root, "flat_mapping") != kAbsent)
      graph().for_each_entry(table("flat_mapping"), [&](Value key, Value path) {
        paths.emplace(graph().text(key), path);
      });
    Nest nest(contents_.graph);
    graph().for_each_entry(table("state_dict_metadata"), [&](Value key, Value parts) {
      const std::string_view name = expect_string(graph(), key, "a name");
      in_tensor(name, [&] { nest.add(graph(), paths[name], name, read_tensor(name, parts)); });
      unlisted_.erase(std::string(name));
    });
    contents_.root = nest.finish();
    // Saving again into a folder leaves its metadata as it was.
    if (!unlisted_.empty()) {
      contents_.warn("unlisted-tensor", *unlisted_.begin(),
                     fmt::format("{} may be stale: it leaves out {}, which the data files hold",
                                 quote(name_), quote_some({unlisted_.begin(), unlisted_.end()})));
    }
    return std::move(contents_);
  }

 private:
  const Graph& graph() const { return metadata_.graph; }

  Value table(std::string_view name) const {
    return expect_dict(graph(), field_of(graph(), metadata_.root, name),
                       fmt::format("the metadata's {}", name));
  }

  void add_data_file(const std::string& file, const Contents& data) {
    contents_.merge_warnings(data);
    for (const Named& each : named_tensors(data.graph, data.root)) {
      stored_[file].emplace(each.name, data.graph.tensor(each.value));
      unlisted_.insert(each.name);
    }
  }

  const TensorNode& stored(std::string_view name, Share part) {
    auto location = locations_.find({name, part});
    part.shape.clear();
    if (location == locations_.end()) location = locations_.find({name, part});
    if (location == locations_.end())
      fail_damaged("the metadata names no file for its piece at {}", format_shape(part.offset));
    const auto& tensors = stored_[location->second];
    const auto found = tensors.find(name);
    if (found == tensors.end() || found->second.layout != Layout::dense)
      fail_damaged("{} lacks its piece at {}", quote(location->second), format_shape(part.offset));
    return found->second;
  }

  // NumPy has neither bfloat16 nor float8, so the data files hold those as integers.
  DType dtype_of(Value description, DType found) const {
    const Value text = field_of(graph(), description, "dtype");
    if (text == kAbsent) return found;
    const DType declared =
        dtype_named(lowercase(expect_string(graph(), text, "its dtype"))).value_or(found);
    const bool as_integers = family(found) == Family::integer &&
                             family(declared) == Family::floating && declared != DType::float16 &&
                             item_size(declared) <= 2 && bit_width(declared) == bit_width(found);
    if (declared == DType::uint16 && bit_width(found) == 16) return DType::bfloat16;
    if (declared != found && !as_integers) fail_stale(to_string(found), to_string(declared));
    return declared;
  }

  [[noreturn]] void fail_stale(std::string_view found, std::string_view declared) const {
    fail_damaged(
        "a piece of it is {}, where {} says {}; Paddle leaves that file stale when a folder is "
        "saved into again",
        found, quote(name_), declared);
  }

  Value read_tensor(std::string_view name, Value descriptions) {
    TensorNode node;
    std::optional<DType> dtype;
    std::optional<Shape> whole;
    std::map<std::pair<Shape, Shape>, std::map<Shape, SourcePtr>> boxes;
    for (const Value description : expect_sequence(graph(), descriptions, "its pieces", 1)) {
      const Share part = local_part_of(graph(), description);
      const TensorNode& piece = stored(name, part);
      const DType own = dtype_of(description, piece.view.dtype);
      if (dtype.value_or(own) != own) fail_damaged("its pieces have different dtypes");
      dtype = own;
      // Early versions of Paddle gave a scalar the shape [1].
      if (part.range.empty() && piece.view.shape != part.shape &&
          element_count(piece.view.shape) + element_count(part.shape) > 2)
        fail_stale(format_shape(piece.view.shape), format_shape(part.shape));
      if (const Value shape = field_of(graph(), description, "global_shape"); shape != kAbsent)
        whole = expect_shape(graph(), shape, "global_shape");
      if (node.internal_name.empty()) node.internal_name = piece.internal_name;
      boxes[{part.offset, part.shape}].emplace(part.range, dense_bytes(piece.view));
    }
    std::vector<TensorBox> pieces;
    pieces.reserve(boxes.size());
    for (const auto& [box, ranges] : boxes)
      pieces.push_back({box.first, box.second, join_ranges(ranges, box.second, dtype.value())});
    node.view = concat_boxes(dtype.value(), whole ? *whole : extent_of(pieces), pieces);
    return contents_.graph.add_tensor(std::move(node));
  }

  static SourcePtr join_ranges(const std::map<Shape, SourcePtr>& ranges, const Shape& box,
                               DType dtype) {
    if (ranges.begin()->first.empty()) return ranges.begin()->second;
    std::vector<SourcePtr> parts;
    std::uint64_t end = 0;
    for (const auto& [range, bytes] : ranges) {
      if (range.size() != 2 || static_cast<std::uint64_t>(range[0]) != end) break;
      end += bytes->size() / item_size(dtype);
      if (static_cast<std::uint64_t>(range[1]) != end)
        fail_damaged("its flattened piece {} has another length", format_shape(range));
      parts.push_back(bytes);
    }
    if (parts.size() != ranges.size() || end != element_count(box))
      fail_damaged("its flattened pieces leave a gap, or overlap, at element {} of {}", end,
                   format_shape(box));
    return joined(std::move(parts));
  }

  // Older metadata does not record the whole shape.
  static Shape extent_of(const std::vector<TensorBox>& pieces) {
    Shape extent(pieces[0].shape.size());
    for (const TensorBox& piece : pieces) {
      element_count(piece.offset);
      element_count(piece.shape);
      for (std::size_t axis = 0;
           axis < std::min({extent.size(), piece.shape.size(), piece.offset.size()}); ++axis)
        extent[axis] = std::max(extent[axis], piece.offset[axis] + piece.shape[axis]);
    }
    return extent;
  }

  Contents contents_;
  const Folder& folder_;
  std::string name_;
  Contents metadata_;
  std::map<std::pair<std::string_view, Share>, std::string> locations_;
  std::map<std::string, std::map<std::string, TensorNode, std::less<>>> stored_;
  std::set<std::string> unlisted_;
};

Abilities paddle_dcp_abilities() {
  Abilities abilities = paddle_pickle_abilities();
  abilities.structure = Structure::flat_tensors;
  abilities.shares_ties = false;
  abilities.name_problem = [](std::string_view name) {
    const std::string_view problem = reserved_name_problem(name);
    return problem.empty() ? dcp_name_problem(name) : problem;
  };
  return abilities;
}

}  // namespace

Format paddle_dcp_format() {
  return {.name = "paddle-dcp",
          .description = "a folder of paddle.distributed.save_state_dict, read as whole tensors",
          .framework = Framework::paddle,
          .footprint = Footprint::folder,
          .folder = {.own_entries = paddle_dcp_files, .marker = kPaddleMetadata},
          .abilities = paddle_dcp_abilities(),
          .options = {Option::ranks, Option::split},
          .owns_name = [](const std::string& name) { return id_of_metadata(name).has_value(); },
          .probe = probe_paddle_folder,
          .read = [](Input& input) { return PaddleReader(input).read(); },
          .write = write_paddle_dcp};
}

}  // namespace ckpt

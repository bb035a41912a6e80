#include "formats/torch_ranks/pieces.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "codecs/python_values.h"
#include "formats/torch_ranks/rank_files.h"
#include "model/expect.h"
#include "model/outsized.h"
#include "model/value_text.h"

namespace ckpt::torch_ranks {
namespace {

constexpr std::int64_t kMostSplitFactor = 1024;

class PieceParser {
 public:
  explicit PieceParser(const Graph& graph) : graph_(graph) {}

  OwnPieces parse(Value value) && {
    if (graph_.is(value, Kind::tensor)) {
      const TensorNode& node = graph_.tensor(value);
      require_readable(node);
      return {{node.view.dtype, node.view.shape}, {{{}, node.view}}};
    }
    // Its class is called, or it is rebuilt from (function, class, arguments, state).
    const std::span<const Value> arguments = arguments_of(graph_, value);
    const bool rebuilt = arguments.size() == 4 && graph_.is(arguments[1], Kind::symbol);
    const Value type = rebuilt ? arguments[1] : graph_.part(value, Part::callable);
    const Value state = rebuilt ? arguments[3] : graph_.part(value, Part::state);
    if (graph_.is(type, Kind::symbol) && graph_.symbol_name(type) == "ShardedTensor") {
      read_sharded_tensor(expect_sequence(graph_, state, "its state", 3));
    } else {
      const auto whole =
          expect_sequence(graph_, rebuilt ? arguments[2] : kAbsent, "its dtype and shape", 3);
      set_whole(whole[1], whole[2]);
      read_dtensor(state);
    }
    return std::move(own_);
  }

 private:
  // A class with slots has the pair (dict, slots) as its state.
  Value in_state(Value state, std::string_view name) const {
    if (!graph_.is(state, Kind::tuple)) return graph_.find(state, name);
    for (const Value each : graph_.items(state)) {
      if (const Value found = graph_.find(each, name); found != kAbsent) return found;
    }
    return kAbsent;
  }

  Value state_of(Value object) const {
    return graph_.is(object, Kind::object) ? graph_.part(object, Part::state) : kAbsent;
  }

  Value field(Value object, std::string_view name) const {
    return in_state(state_of(object), name);
  }

  void set_whole(Value symbol, Value shape) {
    if (!graph_.is(symbol, Kind::symbol)) fail_damaged("its dtype is not a dtype");
    const std::optional<DType> dtype = dtype_named(graph_.symbol_name(symbol));
    if (!dtype)
      fail_unsupported("the dtype {} is not supported", quote(graph_.dotted_name(symbol)));
    own_.distribution = {*dtype, expect_shape(graph_, shape, "its shape")};
    byte_size(*dtype, own_.distribution.shape);
  }

  void add_piece(Value local, const Shape& shape, Shape place) {
    if (graph_.is(local, Kind::object)) {
      const std::span<const Value> arguments = arguments_of(graph_, local);
      const bool rebuilt = arguments.size() == 4 && graph_.is(arguments[1], Kind::symbol);
      fail_unsupported("its piece is a {}, and only plain tensors can be joined",
                       quote(class_name(graph_, rebuilt ? arguments[1] : local)));
    }
    if (!graph_.is(local, Kind::tensor)) fail_damaged("its piece is not a tensor");
    const TensorNode& node = graph_.tensor(local);
    if (node.layout != Layout::dense || node.subclass != kAbsent)
      fail_unsupported("its piece is not a plain dense tensor with data, so it cannot be joined");
    require_readable(node);
    // An empty piece may have any shape.
    const bool fits = node.view.shape == shape ||
                      (element_count(shape) == 0 && element_count(node.view.shape) == 0);
    if (!fits || node.view.dtype != own_.distribution.dtype) {
      fail_damaged("its piece is {}, where {} leaves this rank {}",
                   describe(node.view.dtype, node.view.shape), own_.distribution.text(),
                   format_shape(shape));
    }
    own_.pieces.push_back({std::move(place), node.view});
  }

  // (local shards, metadata, process group, ...)
  void read_sharded_tensor(std::span<const Value> state) {
    const Value properties = state_of(field(state[1], "tensor_properties"));
    set_whole(expect_sequence(graph_, properties, "its properties", 1)[0], field(state[1], "size"));
    own_.distribution.has_offsets = true;
    own_.job_size = checked_rank_count(
        expect_integer(graph_, field(state[2], "global_world_size"), "its number of ranks"));
    for (const Value shard : expect_sequence(graph_, state[0], "its shards")) {
      const Value box = field(shard, "metadata");
      Shape place = expect_shape(graph_, field(box, "shard_offsets"), "a shard's offsets");
      const Shape shape = expect_shape(graph_, field(box, "shard_sizes"), "a shard's shape");
      if (place.size() != shape.size() || shape.size() != own_.distribution.shape.size())
        fail_damaged("a shard has another number of dimensions than the whole");
      place.insert(place.end(), shape.begin(), shape.end());
      add_piece(field(shard, "tensor"), shape, std::move(place));
    }
  }

  void read_dtensor(Value state) {
    const Value spec = in_state(state, "_spec");
    const Value device_mesh = field(spec, "mesh");
    read_placements(expect_sequence(graph_, field(spec, "placements"), "its placements"),
                    shape_of_mesh(device_mesh));
    require_ascending_order(field(spec, "shard_order"));
    if (const Value all = field(device_mesh, "_rank_map"); graph_.is(all, Kind::tensor))
      own_.job_size = std::max(own_.job_size, element_count(graph_.tensor(all).view.shape));

    const Value position = field(device_mesh, "_coordinate_on_dim");
    if (graph_.is(position, Kind::none)) return;  // This rank is not in the mesh.
    const Mesh& mesh = own_.distribution.mesh;
    Shape coordinate = expect_shape(graph_, position, "its place in the mesh");
    if (coordinate.size() != mesh.size()) fail_damaged("its place does not fit its mesh");
    for (std::size_t i = 0; i < mesh.size(); ++i) {
      if (coordinate[i] < 0 || coordinate[i] >= mesh[i].size)
        fail_damaged("its place {} lies outside its mesh", format_shape(coordinate));
      if (mesh[i].way == MeshAxis::Way::replicate) coordinate[i] = 0;
    }
    const Share share(own_.distribution.shape, mesh, coordinate);
    own_.further_boxes = std::max<std::uint64_t>(share.box_count(), 1) - 1;
    add_piece(in_state(state, "_local_tensor"), share.shape(), std::move(coordinate));
  }

  // Torch has had a tensor of ranks, a layout with a nested shape, and one with a list of axes.
  Shape shape_of_mesh(Value mesh) const {
    const Value layout = field(mesh, "_layout");
    const Value axes = field(layout, "axes");
    const Value nested = field(layout, "shape");
    Shape shape;
    if (const Value ranks = field(mesh, "mesh"); graph_.is(ranks, Kind::tensor)) {
      shape = graph_.tensor(ranks).view.shape;
    } else if (graph_.is_sequence(axes)) {
      for (const Value axis : graph_.items(axes)) shape.push_back(size_of(field(axis, "shape")));
    } else if (graph_.is_sequence(nested)) {
      for (const Value axis : graph_.items(nested)) shape.push_back(size_of(axis));
    } else if (nested != kAbsent) {
      shape.push_back(size_of(nested));
    } else {
      fail_unsupported("its device mesh is stored in a way that ckpt does not know");
    }
    return shape;
  }

  std::int64_t size_of(Value axis) const {
    if (!graph_.is_sequence(axis)) return expect_integer(graph_, axis, "an axis of its mesh");
    return static_cast<std::int64_t>(
        element_count(expect_shape(graph_, axis, "an axis of its mesh")));
  }

  void read_placements(std::span<const Value> placements, const Shape& sizes) {
    own_.job_size = checked_rank_count(static_cast<std::int64_t>(element_count(sizes)));
    if (placements.size() != sizes.size()) fail_damaged("its placements do not fit its mesh");
    std::int64_t sections = 1;
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      const MeshAxis& axis = own_.distribution.mesh.emplace_back(axis_of(placements[i], sizes[i]));
      if (axis.split_factor > kMostSplitFactor / sections)
        fail(ErrorKind::limit, "its split factor is over the limit of {}", kMostSplitFactor);
      sections *= axis.split_factor;
    }
  }

  MeshAxis axis_of(Value placement, std::int64_t size) const {
    const Value type =
        graph_.is(placement, Kind::object) ? graph_.part(placement, Part::callable) : kAbsent;
    if (!graph_.is(type, Kind::symbol)) fail_damaged("a placement is not an object");
    const std::string_view name =
        graph_.symbol_module(type).starts_with("torch.") ? graph_.symbol_name(type) : "";
    if (name == "Replicate") return {size};
    if (name == "Partial") {
      const std::string_view operation =
          expect_string(graph_, field(placement, "reduce_op"), "a Partial's operation");
      if (operation != "sum")
        fail_unsupported("it is Partial({}), and only sums are merged", quote(operation));
      return {size, MeshAxis::Way::sum};
    }
    if (name != "Shard" && name != "_StridedShard")
      fail_unsupported("the placement {} is not supported", quote(graph_.dotted_name(type)));
    const std::int64_t dims = std::ssize(own_.distribution.shape);
    const std::int64_t dim = expect_integer(graph_, field(placement, "dim"), "a Shard's dim");
    if (dim < -dims || dim >= dims) fail_damaged("it has no dimension {} to be cut along", dim);
    const std::int64_t factor =
        name == "Shard"
            ? 1
            : expect_integer(graph_, field(placement, "split_factor"), "a split factor");
    if (factor < 1) fail_damaged("its split factor is {}", factor);
    return {size, MeshAxis::Way::shard, static_cast<std::size_t>((dim + dims) % dims), factor};
  }

  // Each entry is (a dimension, the mesh axes that cut it in turn).
  void require_ascending_order(Value order) const {
    if (!graph_.is_sequence(order)) return;
    for (const Value entry : graph_.items(order)) {
      const Value pair =
          graph_.is(entry, Kind::object) ? graph_.part(entry, Part::arguments) : entry;
      const Shape axes =
          expect_shape(graph_, expect_sequence(graph_, pair, "its shard_order", 2)[1], "its order");
      if (!std::ranges::is_sorted(axes)) {
        fail_unsupported("its shard_order {} is not the mesh's own, which is not supported",
                         format_shape(axes));
      }
    }
  }

  const Graph& graph_;
  OwnPieces own_;
};

}  // namespace

std::string Distribution::text() const {
  const std::string type = describe(dtype, shape);
  if (has_offsets) return type + " as a ShardedTensor";
  return mesh.empty() ? type : fmt::format("{} as {}", type, describe_mesh(mesh));
}

OwnPieces pieces_in(const Graph& graph, Value value) {
  return PieceParser(graph).parse(value);
}

}  // namespace ckpt::torch_ranks

#include <algorithm>
#include <unordered_map>

#include "base/bytes.h"
#include "base/limits.h"
#include "base/text.h"
#include "codecs/pickle_writer.h"
#include "formats/common/annotations.h"
#include "formats/paddle/formats.h"
#include "formats/paddle/pickle.h"
#include "model/names.h"
#include "sources/basic.h"

namespace ckpt {
namespace {

constexpr std::size_t kMostAxes = 9;
constexpr std::string_view kCycles = "values that contain themselves";

// Paddle stores the bits of bfloat16 as uint16.
Tensor as_stored(Tensor tensor) {
  if (tensor.dtype == DType::bfloat16) tensor.dtype = DType::uint16;
  return tensor;
}

class PaddlePickler final : public PickleWriter {
 public:
  PaddlePickler(const Graph& graph, Value root, const WriteRequest& request,
                PaddlePickling pickling)
      : PickleWriter(graph, root, Framework::paddle, request.protocol(), request.runtime),
        with_slices_(pickling.with_slices && request.protocol() < 4) {
    if (pickling.with_names) choose_naming(root, pickling.force_names);
  }

 private:
  /// How the file tells Paddle which arrays are tensors, and what they are called.
  enum class Naming { none, table, pairs };

  bool stays_array(Value tensor) const {
    return graph().tensor(tensor).has(kBareArray) && is_native(tensor);
  }

  std::string name_of(Value tensor, std::string_view key) const {
    const std::string& name = graph().tensor(tensor).internal_name;
    if (!name.empty()) return name;
    // A key can be bytes, but a name is text.
    return is_utf8(key, Surrogates::allow) ? std::string(key) : printable(key);
  }

  bool is_listed(Value key, Value value) const {
    return graph().is(key, Kind::string) && graph().is(value, Kind::tensor) && !stays_array(value);
  }

  void choose_naming(Value root, bool forced) {
    std::size_t tensors = 0;
    bool needed = forced;
    for (Named& each : named_tensors(graph(), root)) {
      const TensorNode& tensor = graph().tensor(each.value);
      needed = needed || (stays_array(each.value) && can_be_paddle_tensor(tensor)) ||
               !tensor.internal_name.empty();
      if (!stays_array(each.value)) ++tensors;
      paths_.emplace(each.value, std::move(each.name));
    }
    if (!needed) return;
    const bool is_dict = graph().is(root, Kind::dict);
    if (is_dict) {
      graph().for_each_entry(
          root, [&](Value key, Value value) { tensors -= is_listed(key, value) ? 1U : 0U; });
    }
    naming_ = is_dict && tensors == 0 ? Naming::table : Naming::pairs;
  }

  std::uint64_t slice_count(Value key, Value value) const {
    if (!with_slices_ || naming_ == Naming::pairs || !graph().is(key, Kind::string) ||
        !graph().is(value, Kind::tensor)) {
      return 0;
    }
    const Tensor& tensor = graph().tensor(value).view;
    const std::uint64_t count = divide_up(byte_size(tensor), slice_bytes(tensor.dtype));
    return count > 1 ? count : 0;
  }

  static std::uint64_t slice_bytes(DType dtype) {
    return (kGiB - 1) / item_size(dtype) * item_size(dtype);
  }

  std::string slice_name(Value key, std::uint64_t index) const {
    return fmt::format("{}@@.{}", graph().text(key), index);
  }

  template <class Write>
  void write_entry(std::string_view key, Write&& write_value) {
    out().string(key);
    write_value();
    out().op(Op::setitem);
  }

  void write_root(Value root) override {
    const Value attributes =
        graph().is(root, Kind::dict) ? graph().extras(root).attributes : kAbsent;
    const bool with_metadata =
        attributes != kAbsent && is_native(attributes) && has_only_metadata(graph(), root);
    bool sliced = false;
    if (graph().is(root, Kind::dict)) {
      graph().for_each_entry(
          root, [&](Value key, Value value) { sliced = sliced || slice_count(key, value) > 0; });
    }
    if (naming_ != Naming::table && !sliced) return write(root);

    out().op(Op::empty_dict);
    if (with_metadata)
      write_entry(kStateDictMetadataKey, [&] { write(graph().find(attributes, "_metadata")); });
    graph().for_each_entry(root, [&](Value key, Value value) {
      if (slice_count(key, value) > 0) return write_slices(key, value);
      write(key);
      write(value);
      out().op(Op::setitem);
    });
    if (naming_ == Naming::table) write_entry(kNameTableKey, [&] { write_name_table(root); });
    if (sliced) write_entry(kSliceTableKey, [&] { write_slice_table(root); });
  }

  void write_slices(Value key, Value value) {
    const Tensor tensor = as_stored(graph().tensor(value).view);
    const SourcePtr bytes = dense_bytes(tensor);
    const std::uint64_t step = slice_bytes(tensor.dtype);
    for (std::uint64_t at = 0; at < bytes->size(); at += step) {
      const std::uint64_t size = std::min(step, bytes->size() - at);
      write_entry(slice_name(key, at / step), [&] {
        out().ndarray(tensor.dtype, {static_cast<std::int64_t>(size / item_size(tensor.dtype))},
                      slice(bytes, at, size));
      });
    }
  }

  void write_name_table(Value root) {
    out().op(Op::empty_dict);
    graph().for_each_entry(root, [&](Value key, Value value) {
      if (!is_listed(key, value)) return;
      write_entry(graph().text(key), [&] { out().string(name_of(value, graph().text(key))); });
    });
  }

  void write_slice_table(Value root) {
    out().op(Op::empty_dict);
    graph().for_each_entry(root, [&](Value key, Value value) {
      if (slice_count(key, value) == 0) return;
      write_entry(graph().text(key), [&] {
        out().op(Op::empty_dict);
        write_entry("OriginShape", [&] { out().shape(graph().tensor(value).view.shape); });
        write_entry("slices", [&] {
          out().op(Op::empty_list);
          for (std::uint64_t i = 0; i < slice_count(key, value); ++i) {
            out().string(slice_name(key, i));
            out().op(Op::append);
          }
        });
      });
    });
  }

  void write_tensor(Value value) override {
    const Tensor tensor = as_stored(graph().tensor(value).view);
    if (naming_ != Naming::pairs || stays_array(value)) return write_array(tensor);
    // Spelled as Paddle does, which also tells this file from a plain pickle.
    out().call("builtins", "tuple", [&] {
      out().tuple([&] {
        out().string(name_of(value, paths_[value]));
        write_array(tensor);
      });
    });
  }

  void write_tuple(Value tuple) override {
    const std::span<const Value> items = graph().items(tuple);
    const bool looks_like_pair = items.size() == 2 && graph().is(items[0], Kind::string) &&
                                 graph().is(items[1], Kind::tensor);
    // Paddle would take it for one named tensor.
    looks_like_pair ? write_as_list(tuple) : PickleWriter::write_tuple(tuple);
  }

  bool with_slices_;
  Naming naming_ = Naming::none;
  std::unordered_map<Value, std::string> paths_;
};

// `paddle.load` walks the whole result, and raises on these.
std::string_view unloadable_leaf(const Graph& graph, Value leaf) {
  if (!is_leaf(graph, leaf)) return kCycles;
  const auto is_bytes = [&](Value value) { return graph.is(value, Kind::bytes); };
  const std::span<const Value> members =
      graph.is(leaf, Kind::set) ? graph.items(leaf) : std::span<const Value>();
  if (is_bytes(leaf) || std::any_of(members.begin(), members.end(), is_bytes))
    return "bytes values";
  return graph.flavor(leaf) == Flavor::frozen ? "frozen sets" : "";
}

}  // namespace

PlannedBytes write_paddle_pickle(const Graph& graph, Value root, const WriteRequest& request,
                                 PaddlePickling pickling) {
  return PaddlePickler(graph, root, request, pickling).dump();
}

bool can_be_paddle_tensor(const TensorNode& array) {
  const DType dtype = array.view.dtype;
  return dtype != DType::uint32 && dtype != DType::uint64 && array.view.shape.size() <= kMostAxes &&
         array.array_call == kAbsent;
}

std::optional<Format> paddle_with_name_table(const Contents& contents) {
  const Graph& graph = contents.graph;
  if (!contents.came_from("paddle") || !graph.is(contents.root, Kind::dict)) return std::nullopt;
  // The table can list only the tensors at the top.
  std::size_t unlisted = 0;
  const auto is_tensor = [&](Value value) {
    return graph.is(value, Kind::tensor) && !(graph.tensor(value).has(kBareArray) &&
                                              is_native_to(graph.origin(value), Framework::paddle));
  };
  for (const Named& each : named_tensors(graph, contents.root))
    unlisted += is_tensor(each.value) ? 1U : 0U;
  graph.for_each_entry(contents.root, [&](Value key, Value value) {
    unlisted -= graph.is(key, Kind::string) && is_tensor(value) ? 1U : 0U;
  });
  if (unlisted > 0) return std::nullopt;
  Format format = paddle_format();
  format.wider_variant = nullptr;
  format.abilities.leaf_problem = [](const Graph& values, Value leaf) -> std::string_view {
    return is_leaf(values, leaf) ? "" : kCycles;
  };
  format.write = [](const Contents& all, const WriteRequest& request) {
    return single_file(request,
                       write_paddle_pickle(all.graph, all.root, request, {.force_names = true}));
  };
  return format;
}

std::string_view reserved_name_problem(std::string_view name) {
  const bool reserved =
      name == kNameTableKey || name == kSliceTableKey || name == kStateDictMetadataKey;
  return reserved ? "Paddle keeps its own tables under it" : "";
}

Abilities paddle_pickle_abilities() {
  return {.structure = Structure::python_objects,
          .dtypes = {DType::boolean, DType::int8, DType::int16, DType::int32, DType::int64,
                     DType::uint8, DType::float16, DType::bfloat16, DType::float32, DType::float64,
                     DType::complex64, DType::complex128},
          .max_rank = kMostAxes,
          .shares_ties = true,
          .keeps_internal_names = true,
          .needs_distinct_names = false,
          .name_problem = reserved_name_problem,
          .leaf_problem = unloadable_leaf};
}

}  // namespace ckpt

#include <map>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "codecs/python_values.h"
#include "formats/common/annotations.h"
#include "formats/common/pickled.h"
#include "formats/paddle/pickle.h"
#include "model/expect.h"
#include "sources/basic.h"

namespace ckpt {
namespace {

using Entries = std::map<std::string_view, Value>;

bool is_named_pair(const Graph& graph, Value value) {
  const std::span<const Value> items = graph.items(value);
  return graph.is(value, Kind::tuple) && items.size() == 2 && graph.is(items[0], Kind::string) &&
         graph.is(items[1], Kind::tensor) && graph.tensor(items[1]).has(kBareArray);
}

// A static graph's tensor is `eval('data', {'data': array})`, or lately a function of Paddle's.
Value static_tensor_array(const Graph& graph, Value value) {
  Value array = kAbsent;
  if (is_call(graph, value, "builtins", "eval")) {
    const std::span<const Value> arguments = arguments_of(graph, value);
    if (arguments.size() == 2 && graph.is_string(arguments[0], "data"))
      array = graph.find(arguments[1], "data");
  } else if (is_call(graph, value, "paddle.framework.io_utils", "_reconstruct_dense_tensor_data")) {
    if (arguments_of(graph, value).size() == 1) array = arguments_of(graph, value)[0];
  }
  return graph.is(array, Kind::tensor) ? array : kAbsent;
}

Entries entries_by_key(const Graph& graph, Value dict) {
  Entries entries;
  graph.for_each_entry(dict, [&](Value key, Value value) {
    if (graph.is(key, Kind::string)) entries[graph.text(key)] = value;
  });
  return entries;
}

Value take_entry(Graph& graph, Value dict, std::string_view wanted) {
  const Value taken = graph.find(dict, wanted);
  if (taken == kAbsent) return taken;
  std::vector<Value> kept;
  graph.for_each_entry(dict, [&](Value key, Value value) {
    if (!graph.is_string(key, wanted)) kept.insert(kept.end(), {key, value});
  });
  graph.set_items(dict, kept);
  return taken;
}

Tensor join_pieces(const Graph& graph, const Entries& entries, Value description) {
  std::vector<SourcePtr> pieces;
  std::optional<DType> dtype;
  for (const Value name :
       expect_sequence(graph, graph.find(description, "slices"), "the list of slices", 1)) {
    const auto found = entries.find(expect_string(graph, name, "a slice's name"));
    if (found == entries.end() || !graph.is(found->second, Kind::tensor)) {
      fail_damaged("its slice {} is missing", quote(graph.text(name)));
    }
    const Tensor& piece = graph.tensor(found->second).view;
    if (dtype.value_or(piece.dtype) != piece.dtype)
      fail_damaged("its slices have different dtypes");
    dtype = piece.dtype;
    pieces.push_back(dense_bytes(piece));
  }
  const Shape shape =
      expect_shape(graph, graph.find(description, "OriginShape"), "its OriginShape");
  SourcePtr whole = joined(std::move(pieces));
  if (whole->size() != byte_size(dtype.value(), shape)) {
    fail_damaged("its slices hold {} bytes, which is not {}", whole->size(),
                 describe(dtype.value(), shape));
  }
  return make_tensor(dtype.value(), shape, std::move(whole));
}

// Each joined array takes the place of its first slice.
void join_slices(Graph& graph, Value root, Value table) {
  const Entries entries = entries_by_key(graph, root);
  std::map<std::string_view, std::pair<Value, Value>> replacements;
  graph.for_each_entry(
      expect_dict(graph, table, "the table of slices"), [&](Value key, Value description) {
        const Value whole = in_tensor(expect_string(graph, key, "a sliced tensor's name"), [&] {
          return graph.add_tensor(
              {.view = join_pieces(graph, entries, description), .annotations = {&kBareArray}});
        });
        std::pair entry(key, whole);
        for (const Value name : graph.items(graph.find(description, "slices"))) {
          if (!replacements.emplace(graph.text(name), std::exchange(entry, {})).second) {
            fail_damaged("the slice {} is used twice", quote(graph.text(name)));
          }
        }
      });
  std::vector<Value> items;
  graph.for_each_entry(root, [&](Value key, Value value) {
    if (const auto found = replacements.find(graph.text(key));
        graph.is(key, Kind::string) && found != replacements.end()) {
      std::tie(key, value) = found->second;
    }
    if (key != kAbsent) items.insert(items.end(), {key, value});
  });
  graph.set_items(root, items);
}

void name_tensor(TensorNode& tensor, std::string_view internal_name) {
  tensor.annotations.set(kBareArray, false);
  tensor.internal_name = internal_name;
}

void apply_name_table(Graph& graph, Value root, Value table) {
  Entries unused = entries_by_key(graph, expect_dict(graph, table, "the name table"));
  const std::span<const Value> items = graph.items(root);
  for (std::size_t slot = 1; slot < items.size(); slot += 2) {
    const std::string_view key = graph.text(items[slot - 1]);
    const auto listed = unused.extract(key);
    if (listed.empty() || !graph.is(items[slot], Kind::tensor)) continue;
    // One array can stand under two keys, with a name for each.
    if (!graph.tensor(items[slot]).has(kBareArray))
      graph.set_item(root, slot, graph.add_copy(items[slot]));
    const std::string_view name = expect_string(graph, listed.mapped(), "an internal name");
    name_tensor(graph.tensor(items[slot]), name == key ? "" : name);
  }
  if (!unused.empty()) {
    fail_damaged("the name table lists {}, which is not in the file; paddle.load fails on that",
                 quote(unused.begin()->first),
                 with({{Option::from, "pickle"}}, "reads the file as it is"));
  }
}

// Returns whether there were any.
bool lift_named_pairs(Graph& graph, Value root) {
  std::vector<Value> pairs;
  std::set<Value> call_arguments;
  graph.for_each_reachable(root, [&](Value value) {
    if (graph.is(value, Kind::object)) call_arguments.insert(graph.part(value, Part::arguments));
    if (is_named_pair(graph, value)) pairs.push_back(value);
  });
  std::erase_if(pairs, [&](Value pair) { return call_arguments.contains(pair); });
  for (const Value pair : pairs) {
    const Value tensor = graph.add_copy(graph.items(pair)[1]);
    name_tensor(graph.tensor(tensor), graph.text(graph.items(pair)[0]));
    graph.replace(pair, tensor);
  }
  return !pairs.empty();
}

}  // namespace

bool has_paddle_suffix(std::string_view name) {
  return name.ends_with(".pdparams") || name.ends_with(".pdopt") || name.ends_with(".pdtensor") ||
         name.ends_with(".pdstates") || name.ends_with(".pdema") || name.ends_with(".distcp");
}

bool has_paddle_markers(const Contents& pickled) {
  const Graph& graph = pickled.graph;
  bool found = graph.find(pickled.root, kNameTableKey) != kAbsent ||
               graph.find(pickled.root, kSliceTableKey) != kAbsent ||
               mentions_package(graph, "paddle");
  graph.for_each_node([&](Value value) {
    found = found || (graph.flavor(value) == Flavor::called && is_named_pair(graph, value)) ||
            static_tensor_array(graph, value) != kAbsent;
  });
  return found;
}

void lift_paddle_values(Contents& pickled) {
  Graph& graph = pickled.graph;
  graph.for_each_node([&](Value value) {
    if (const Value array = static_tensor_array(graph, value); array != kAbsent)
      graph.replace(value, array);
    if (graph.is(value, Kind::tensor) && graph.tensor(value).view.dtype == DType::uint16) {
      graph.tensor(value).view.dtype = DType::bfloat16;
    }
  });
  if (const Value slices = take_entry(graph, pickled.root, kSliceTableKey); slices != kAbsent) {
    join_slices(graph, pickled.root, slices);
  }
  if (const Value metadata = take_entry(graph, pickled.root, kStateDictMetadataKey);
      metadata != kAbsent) {
    const Value attributes = graph.add_dict();
    graph.insert(attributes, "_metadata", metadata);
    graph.set_extras(pickled.root, {kAbsent, attributes});
  }
  if (const Value table = take_entry(graph, pickled.root, kNameTableKey); table != kAbsent) {
    apply_name_table(graph, pickled.root, table);
  } else if (!lift_named_pairs(graph, pickled.root)) {
    // With nothing to say which arrays are tensors, Paddle makes tensors of them all.
    graph.for_each_node([&](Value value) {
      if (graph.is(value, Kind::tensor) && can_be_paddle_tensor(graph.tensor(value)))
        graph.tensor(value).annotations.set(kBareArray, false);
    });
  }
  finish_pickled(pickled, Framework::paddle);
}

}  // namespace ckpt

#include "transform/quantized/plain_values.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/rewrite.h"
#include "transform/object_walk.h"
#include "transform/quantized/weights.h"

namespace ckpt::quantized {
namespace {

// The class of a pickled layer would find nothing that it can use.
void require_state_dicts(const Graph& graph, Value root) {
  walk_into_objects(graph, root, [&](const std::string& name, Value value, bool in_object) {
    if (!graph.is(value, Kind::tensor)) return;
    if (const std::size_t mark = name.find("_all_weight_values."); mark != std::string::npos) {
      fail_unsupported("{} does not support torch's quantized recurrent layers, such as {}",
                       Option::dequantize, quote(without_suffix(name.substr(0, mark), ".")),
                       with({Option::exclude}, "leaves them out"));
    }
    if (!in_object || graph.tensor(value).layout != Layout::quantized) return;
    fail_unsupported("{} is inside a pickled object, whose class needs it quantized", quote(name),
                     advice("save the model's state_dict() instead"),
                     with({Option::tensors_only}, "takes every tensor under its path"));
  });
}

void open_in_dict(Graph& graph, Value dict, std::set<Value>& opened) {
  std::vector<Value> items;
  std::vector<std::string> new_keys;
  const auto add = [&](const std::string& key, Value value) {
    new_keys.push_back(key);
    items.insert(items.end(), {graph.add_text(key), value});
    if (graph.is(value, Kind::tensor)) opened.insert(value);
  };
  graph.for_each_entry(dict, [&](Value key, Value value) {
    const std::string name(graph.is(key, Kind::string) ? graph.text(key) : "");
    if (const std::optional<std::string> plain = name_outside_packed_params(name))
      return add(*plain, value);
    // A selection may have left one of the two, in a dict.
    const bool is_pair = name.ends_with("_packed_params._packed_params") &&
                         (graph.is_sequence(value) || graph.is(value, Kind::dict));
    if (!is_pair) return void(items.insert(items.end(), {key, value}));
    std::vector<Named> members;
    for_each_child(graph, value, false, [&](const Child& child) {
      members.push_back({fmt::format("{}.{}", name, child.label.value_or("")), child.value});
    });
    for (const Named& member : members)
      add(name_outside_packed_params(member.name).value_or(member.name), member.value);
  });
  if (new_keys.empty()) return;
  std::ranges::sort(new_keys);
  graph.for_each_entry(dict, [&](Value key, Value /*value*/) {
    if (graph.is(key, Kind::string) && std::ranges::binary_search(new_keys, graph.text(key))) {
      fail_usage("two names collide: {} would give two values the name {}", Option::dequantize,
                 quote(graph.text(key)));
    }
  });
  graph.set_items(dict, items);
}

}  // namespace

std::set<Value> open_packed_params(Transformation& job) {
  Graph& graph = job.contents.graph;
  require_state_dicts(graph, job.contents.root);
  std::vector<Value> dicts;
  graph.for_each_reachable(job.contents.root, [&](Value value) {
    if (graph.is(value, Kind::dict)) dicts.push_back(value);
  });
  for (const Named& tensor : named_tensors(graph, job.contents.root)) {
    if (const std::optional<std::string> plain = name_outside_packed_params(tensor.name))
      job.decisions.push_back({tensor.name, "rename", "to " + *plain});
  }
  std::set<Value> opened;
  for (const Value dict : dicts) open_in_dict(graph, dict, opened);
  return opened;
}

void drop_layer_notes(Transformation& job, const std::set<std::string>& modules) {
  Graph& graph = job.contents.graph;
  const Rewriter drop = [&](const std::string& name, Value value, bool leaf, Marks&) {
    if (!leaf || graph.is(value, Kind::tensor)) return value;
    const std::string_view last = last_part(name);
    const bool is_format = last == "weight_format" && modules.contains(module_of(name));
    if (is_format && !graph.is_string(value, "row")) {
      fail_unsupported("{} says that the bytes are in tiles for a GPU, which {} does not support",
                       quote(name), Option::dequantize);
    }
    const bool is_no_bias =
        last == "bias" && graph.is(value, Kind::none) && modules.contains(module_of(name));
    if (!is_format && !is_no_bias && !name.ends_with("_packed_params.dtype")) return value;
    note_dropped(job, name, "only the quantized layer has it");
    return kAbsent;
  };
  const Value root = rewrite(graph, job.contents.root, drop);
  job.contents.root = root != kAbsent ? root : graph.add_dict();
}

void note_dropped(Transformation& job, const std::string& name, std::string reason) {
  job.decisions.push_back({name, "drop", std::move(reason)});
  ++job.contents.dropped;
}

}  // namespace ckpt::quantized

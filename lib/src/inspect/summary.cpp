#include <algorithm>

#include "base/error.h"
#include "ckpt/inspect.h"
#include "model/contents.h"
#include "model/facts/key_table.h"
#include "model/names.h"
#include "model/value_text.h"

namespace ckpt {
namespace {

constexpr const char* kCycle = "\"<cycle>\"";

/// The leaves, but each value of a key table whole: a vocabulary is one row.
void for_each_listed(
    const Contents& contents,
    const std::function<void(const std::string& name, Value value, bool is_cycle)>& visit) {
  const Graph& graph = contents.graph;
  const auto visit_keys = [&](const std::string& prefix, Value table) {
    graph.for_each_entry(table, [&](Value key, Value value) {
      visit(std::string(prefix).append(graph.text(key)), value, false);
    });
  };
  if (is_key_table(graph, contents.root)) return visit_keys("", contents.root);
  const auto leaf = [&](const std::string& name, Value value) {
    visit(name, value, !is_leaf(graph, value));
  };
  const auto enter = [&](const std::string& name, Value container) {
    if (!is_key_table(graph, container)) return true;
    visit_keys(name + '.', container);
    return false;
  };
  walk(graph, contents.root, {leaf, enter});
}

}  // namespace

Summary summarize(const Checkpoint& checkpoint) {
  const Contents& contents = contents_of(checkpoint);
  const Graph& graph = contents.graph;
  Summary summary;
  summary.foreign_classes = contents.foreign_classes;
  summary.properties = contents.properties;
  summary.metadata = contents.metadata;
  std::vector<Named> tensors;
  // Most checkpoints are one dict of tensors.
  tensors.reserve(std::min<std::size_t>(graph.items(contents.root).size() / 2, 1 << 20));
  in_file(contents.path, [&] {
    for_each_listed(contents, [&](const std::string& name, Value value, bool) {
      if (graph.is(value, Kind::tensor)) {
        tensors.push_back({name, value});
      } else {
        ++summary.values;
      }
    });
  });
  const std::vector<std::size_t> ties = first_ties(graph, tensors);
  summary.tensors.reserve(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    TensorFacts facts = facts_of(graph, tensors[i].value);
    if (ties[i] == i) summary.total_bytes += facts.bytes;
    summary.tensors.push_back(
        {std::move(tensors[i].name), std::move(facts.dtype), std::move(facts.shape), facts.bytes,
         std::move(facts.layout),
         ties[i] == i ? std::nullopt : std::optional(summary.tensors[ties[i]].name),
         graph.tensor(tensors[i].value).internal_name});
  }
  return summary;
}

void for_each_value(
    const Checkpoint& checkpoint,
    const std::function<void(std::string_view, std::string_view, std::string_view)>& visit) {
  const Contents& contents = contents_of(checkpoint);
  const Graph& graph = contents.graph;
  for_each_listed(contents, [&](const std::string& name, Value value, bool is_cycle) {
    if (graph.is(value, Kind::tensor)) return;
    visit(name, type_name(graph, value), is_cycle ? kCycle : to_json(graph, value));
  });
}

void stream_values(const Checkpoint& checkpoint,
                   const std::function<void(const PlainValue&)>& visit) {
  const Contents& contents = contents_of(checkpoint);
  const Graph& graph = contents.graph;
  const auto visit_leaf = [&](const std::string& name, Value value, bool is_cycle) {
    if (graph.is(value, Kind::tensor)) return;
    in_tensor(name, [&] {
      const std::string json = is_cycle ? kCycle : start_of_json(graph, value);
      PlainValue plain{name, type_name(graph, value), json, {}};
      if (json.size() >= kJsonPiece)
        plain.write_json = [&](const TextSink& sink) { write_json(graph, value, 0, sink); };
      visit(plain);
    });
  };
  in_file(contents.path, [&] { for_each_listed(contents, visit_leaf); });
}

}  // namespace ckpt

#include "model/facts/typed_keys.h"

#include "model/walker.h"

namespace ckpt {
namespace {

bool has_typed_keys(const Graph& graph, Value dict) {
  bool found = false;
  if (!graph.is(dict, Kind::dict)) return found;
  graph.for_each_entry(dict, [&](Value key, Value) { found = found || is_typed_key(graph, key); });
  return found;
}

}  // namespace

bool is_typed_key(const Graph& graph, Value key) {
  return !graph.is(key, Kind::string) && !is_positional_key(graph, key);
}

void for_each_dict(const Contents& contents, const NameVisitor& visit) {
  const WalkHooks hooks{.leaf = [](const std::string&, Value) {}};
  Walker walker(contents.graph, hooks);
  walker.on_container = [&](const std::string& name, Value value) {
    if (contents.graph.is(value, Kind::dict)) visit(name, value);
  };
  walker.start(contents.root);
}

void for_each_dict_with_typed_keys(const Contents& contents, const NameVisitor& visit) {
  bool any = false;
  contents.graph.for_each_node(
      [&](Value value) { any = any || has_typed_keys(contents.graph, value); });
  if (!any) return;
  for_each_dict(contents, [&](const std::string& name, Value dict) {
    if (has_typed_keys(contents.graph, dict)) visit(name, dict);
  });
}

void for_each_typed_key(const Contents& contents, const NameVisitor& visit) {
  const Graph& graph = contents.graph;
  for_each_dict_with_typed_keys(contents, [&](const std::string& name, Value dict) {
    const std::string prefix = name.empty() ? name : name + '.';
    graph.for_each_entry(dict, [&](Value key, Value) {
      if (is_typed_key(graph, key)) visit(prefix + key_label(graph, key, 0), key);
    });
  });
}

}  // namespace ckpt

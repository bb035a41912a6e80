#include "model/facts/key_table.h"

#include <vector>

#include "base/error.h"
#include "base/text.h"

namespace ckpt {

Value type_of_key(const Graph& graph, Value key) {
  return graph.kind(key) <= Kind::bytes ? graph.extras(key).attributes : kAbsent;
}

void set_type_of_key(Graph& graph, Value key, Value type) {
  graph.set_extras(key, {kAbsent, type});
}

bool is_key_table(const Graph& graph, Value value) {
  return graph.is(value, Kind::dict) && !graph.items(value).empty() &&
         type_of_key(graph, graph.items(value)[0]) != kAbsent;
}

Value key_table_of(const Contents& contents) {
  const Graph& graph = contents.graph;
  Value table = kAbsent;
  if (!graph.is(contents.root, Kind::dict)) return table;
  graph.for_each_entry(contents.root, [&](Value key, Value value) {
    if (is_key_table(graph, value) && graph.is_string(key, kKeyTable)) table = value;
  });
  return table;
}

std::string_view without_item_number(std::string_view name) {
  const std::size_t dot = name.find_last_not_of("0123456789");
  const bool is_item = name.starts_with(kKeyPrefix) && dot >= kKeyPrefix.size() &&
                       dot + 1 < name.size() && name[dot] == '.';
  return is_item ? name.substr(0, dot) : name;
}

void set_key_table(Contents& contents, Value table) {
  Graph& graph = contents.graph;
  const Value old = key_table_of(contents);
  std::vector<Value> items;
  if (!graph.items(table).empty()) items = {graph.add_string(kKeyTable), table};
  graph.for_each_entry(contents.root, [&](Value key, Value value) {
    if (value != old) items.insert(items.end(), {key, value});
  });
  contents.root = graph.add_copy(contents.root);
  graph.set_items(contents.root, items);
}

void without_key_table(Contents& contents, const std::function<void()>& work) {
  const Value table = key_table_of(contents);
  if (table == kAbsent) return work();
  set_key_table(contents, kAbsent);
  try {
    work();
    if (contents.graph.find(contents.root, kKeyTable) != kAbsent)
      fail_usage("two names collide: {} is the name of the file's keys", quote(kKeyTable));
  } catch (const Error&) {
    set_key_table(contents, table);
    throw;
  }
  set_key_table(contents, table);
}

}  // namespace ckpt

#include "model/names.h"

#include <algorithm>

#include "base/big_integer.h"
#include "base/hash_index.h"
#include "base/text.h"

namespace ckpt {
namespace {

bool is_scalar(const Graph& graph, Value value) {
  return graph.kind(value) <= Kind::bytes || graph.kind(value) == Kind::symbol;
}

bool is_module_level(std::string_view key) {
  return key == "_parameters" || key == "_buffers" || key == "_modules";
}

// Objects with slots have the state (attributes or None, slots).
bool is_slots_state(const Graph& graph, Value state) {
  const std::span<const Value> pair = graph.items(state);
  return graph.is(state, Kind::tuple) && pair.size() == 2 && graph.is(pair[1], Kind::dict) &&
         (graph.is(pair[0], Kind::dict) || graph.is(pair[0], Kind::none));
}

void for_each_object_child(const Graph& graph, Value object,
                           const std::function<void(const Child&)>& visit) {
  for (const Part part :
       {Part::arguments, Part::keywords, Part::list_items, Part::dict_items, Part::state}) {
    Child child{static_cast<std::size_t>(part), graph.part(object, part), std::nullopt};
    if (child.value == kAbsent) continue;
    if (part == Part::state && !graph.is(child.value, Kind::dict) &&
        !is_slots_state(graph, child.value)) {
      child.label = "__state__";
    }
    visit(child);
  }
}

}  // namespace

bool is_leaf(const Graph& graph, Value value) {
  const std::span<const Value> items = graph.items(value);
  if (items.empty()) return true;
  if (graph.kind(value) == Kind::set) {
    return std::none_of(items.begin(), items.end(),
                        [&](Value item) { return graph.is(item, Kind::tensor); });
  }
  if (graph.kind(value) != Kind::object) return false;
  for (const Part part : {Part::keywords, Part::state, Part::list_items, Part::dict_items}) {
    const Value held = graph.part(value, part);
    if (held != kAbsent && !(graph.is(held, Kind::dict) && graph.items(held).empty())) return false;
  }
  const std::span<const Value> arguments = graph.items(graph.part(value, Part::arguments));
  return std::all_of(arguments.begin(), arguments.end(),
                     [&](Value item) { return is_scalar(graph, item); });
}

bool is_module_state(const Graph& graph, Value state) {
  return graph.is(graph.find(state, "_parameters"), Kind::dict) &&
         graph.is(graph.find(state, "_modules"), Kind::dict);
}

bool is_positional_key(const Graph& graph, Value key) {
  const Kind kind = graph.kind(key);
  return kind != Kind::string && kind != Kind::bytes && kind != Kind::symbol &&
         kind != Kind::integer;
}

std::string key_label(const Graph& graph, Value key, std::size_t position) {
  switch (graph.kind(key)) {
    case Kind::string:
    case Kind::bytes: return std::string(graph.text(key));
    case Kind::symbol: return graph.dotted_name(key);
    case Kind::integer:
      return graph.flavor(key) == Flavor::big ? big_integer_to_decimal(graph.text(key))
                                              : std::to_string(graph.integer(key));
    default: return "#" + std::to_string(position);
  }
}

void for_each_child(const Graph& graph, Value parent, bool unlabelled,
                    const std::function<void(const Child&)>& visit) {
  const std::span<const Value> items = graph.items(parent);
  if (graph.kind(parent) == Kind::object) {
    for_each_object_child(graph, parent, visit);
  } else if (graph.kind(parent) == Kind::dict) {
    const bool module = unlabelled && is_module_state(graph, parent);
    for (std::size_t slot = 1; slot < items.size(); slot += 2) {
      const std::string label = key_label(graph, items[slot - 1], slot / 2);
      Child child{slot, items[slot], label};
      if (module && is_module_level(label) && graph.is(child.value, Kind::dict)) {
        child.label.reset();
        child.holds_modules = label == "_modules";
      }
      visit(child);
    }
  } else if (unlabelled && is_slots_state(graph, parent)) {
    for (std::size_t slot = 0; slot < items.size(); ++slot)
      visit({slot, items[slot], std::nullopt});
  } else {
    for (std::size_t slot = 0; slot < items.size(); ++slot) {
      const std::string label = std::to_string(slot);
      visit({slot, items[slot], label});
    }
  }
}

std::string_view root_leaf_name(const Graph& graph, Value root) {
  return graph.is(root, Kind::tensor) ? "tensor" : "value";
}

std::vector<Named> named_leaves(const Graph& graph, Value root) {
  std::vector<Named> leaves;
  for_each_leaf(graph, root, [&](const std::string& name, Value value) {
    leaves.push_back({name, value});
  });
  return leaves;
}

std::vector<Named> named_tensors(const Graph& graph, Value root) {
  std::vector<Named> tensors;
  const NameVisitor collect = [&](const std::string& name, Value value) {
    if (graph.is(value, Kind::tensor)) tensors.push_back({name, value});
  };
  walk(graph, root, {.leaf = collect, .tensors_only = true});
  return tensors;
}

Value find_named(const Graph& graph, Value root, std::string_view name) {
  Value found = kAbsent;
  const auto consider = [&](const std::string& candidate, Value value) {
    if (found == kAbsent && candidate == name) found = value;
    return found == kAbsent && name.starts_with(candidate);
  };
  walk(graph, root, {consider, consider});
  return found;
}

bool is_flat_dict(const Graph& graph, Value value) {
  if (!graph.is(value, Kind::dict)) return false;
  bool flat = true;
  graph.for_each_entry(value, [&](Value key, Value item) {
    flat = flat && graph.is(key, Kind::string) && is_leaf(graph, item);
  });
  return flat;
}

std::vector<std::size_t> first_ties(const Graph& graph, const std::vector<Named>& tensors) {
  std::optional<HashIndex> first;
  std::vector<bool> seen(graph.size());
  std::vector<bool> repeated(graph.size());
  for (const Named& each : tensors) {
    const auto node = static_cast<std::size_t>(each.value);
    repeated[node] = seen[node];
    seen[node] = true;
  }
  std::vector<std::size_t> ties;
  ties.reserve(tensors.size());
  for (const Named& each : tensors) {
    const Tensor& view = graph.tensor(each.value).view;
    // Most tensors have one name and a storage of their own, and need no key.
    const bool shared =
        view.storage.use_count() > 1 || repeated[static_cast<std::size_t>(each.value)];
    if (!shared || !view.storage || byte_size(view) == 0) {
      ties.push_back(ties.size());
      continue;
    }
    if (!first) first.emplace(tensors.size());
    const std::string key = view_key(view);
    ties.push_back(first->add(std::hash<std::string>()(key), ties.size(), [&](std::size_t other) {
      return view_key(graph.tensor(tensors[other].value).view) == key;
    }));
  }
  return ties;
}

}  // namespace ckpt

#pragma once

#include <functional>
#include <vector>

#include "model/names.h"

namespace ckpt {

using LeafInObjectVisitor = std::function<void(const std::string& name, Value, bool in_object)>;

/// As `walk` with `tensors_only`, and says of each leaf whether it lies inside a pickled object.
inline std::uint64_t walk_into_objects(const Graph& graph, Value root,
                                       const LeafInObjectVisitor& visit) {
  std::vector<bool> in_object = {graph.is(root, Kind::object)};
  const auto leaf = [&](const std::string& name, Value value) {
    visit(name, value, in_object.back());
  };
  const auto enter = [&](const std::string&, Value container) {
    in_object.push_back(in_object.back() || graph.is(container, Kind::object));
    return true;
  };
  return walk(
      graph, root,
      {.leaf = leaf, .enter = enter, .leave = [&] { in_object.pop_back(); }, .tensors_only = true});
}

}  // namespace ckpt

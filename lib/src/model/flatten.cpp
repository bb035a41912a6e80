#include "model/flatten.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace ckpt {

Value add_flat_dict(Graph& graph, const std::vector<Named>& entries, Value like,
                    const Message& step) {
  std::vector<std::string_view> names;
  names.reserve(entries.size());
  for (const Named& entry : entries) names.push_back(entry.name);
  std::sort(names.begin(), names.end());
  if (const auto twice = std::adjacent_find(names.begin(), names.end()); twice != names.end()) {
    fail_usage("two names collide: {} would give two values the name {}", step, quote(*twice));
  }
  const Value dict = is_flat_dict(graph, like) ? graph.add_copy(like) : graph.add_dict();
  graph.set_items(dict, {});
  for (const Named& entry : entries) {
    if (!is_leaf(graph, entry.value)) {
      fail_unsupported("{} flattens the checkpoint, but {} contains itself", step,
                       quote(entry.name), use({Option::tensors_only, Option::exclude}));
    }
    graph.insert(dict, entry.name, entry.value);
  }
  return dict;
}

}  // namespace ckpt

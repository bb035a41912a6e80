#include "formats/paddle/names.h"

#include <unordered_map>
#include <utility>

#include "formats/common/annotations.h"
#include "model/flatten.h"
#include "sources/basic.h"

namespace ckpt {
namespace {

// The name of that kind which it is not keyed by; may be empty.
std::string_view other_name(const TensorNode& tensor, bool internal) {
  return internal ? tensor.internal_name : tensor.annotations.text(kStructuredName);
}

bool any_has_other_name(const Contents& contents, bool internal) {
  bool found = false;
  contents.graph.for_each_reachable(contents.root, [&](Value value) {
    found = found || (contents.graph.is(value, Kind::tensor) &&
                      !other_name(contents.graph.tensor(value), internal).empty());
  });
  return found;
}

}  // namespace

void use_paddle_names(Contents& contents, PaddleNames names) {
  if (names == PaddleNames::automatic) return;
  const bool internal = names == PaddleNames::internal;
  if (!any_has_other_name(contents, internal)) {
    if (!internal && (contents.format == "paddle-binary" || contents.format == "paddle-static")) {
      contents.warn("no-structured-names", "",
                    "only internal names are recorded, so those are used");
    }
    return;
  }
  Graph& graph = contents.graph;
  std::vector<Named> entries;
  std::unordered_map<std::string, Value> renamed;
  for (Named& entry : named_leaves(graph, contents.root)) {
    if (graph.is(entry.value, Kind::tensor) &&
        !other_name(graph.tensor(entry.value), internal).empty()) {
      entry.value = graph.add_copy(entry.value);
      TensorNode& tensor = graph.tensor(entry.value);
      const std::string key = std::exchange(entry.name, other_name(tensor, internal));
      tensor.internal_name = internal ? "" : key;
      tensor.annotations.set_text(kStructuredName, internal ? key : "");
      // Paddle writes a tied weight once for each key, but it is one variable.
      const auto [first, is_new] = renamed.emplace(entry.name, entry.value);
      // Paddle writes a variable once for each of its names, so only the data shows that two are
      // one.
      if (!is_new && have_same_data(graph.tensor(first->second).view, tensor.view)) continue;
    }
    entries.push_back(std::move(entry));
  }
  contents.root =
      add_flat_dict(graph, entries, contents.root,
                    internal ? "using Paddle's internal names" : "using Paddle's structured names");
}

std::optional<Contents> with_internal_names(const Contents& contents, const WriteRequest& request) {
  if (request.options.paddle_names == PaddleNames::structured ||
      !any_has_other_name(contents, true)) {
    return std::nullopt;
  }
  Contents renamed = contents;
  use_paddle_names(renamed, PaddleNames::internal);
  request.warnings.push_back(make_warning(
      "internal-names", "",
      say("tensors are written under Paddle's internal names",
          Remedy{"compare the output with", {{Option::paddle_names, "internal"}}, ""})));
  return renamed;
}

}  // namespace ckpt

#include "formats/losses.h"

#include <algorithm>

#include "codecs/pickle_writer.h"
#include "model/error.h"
#include "model/names.h"
#include "model/text.h"

namespace ckpt {
namespace {

bool crosses_orientation(Framework from, Framework to) {
  const auto torch_like = [](Framework each) {
    return each == Framework::torch || each == Framework::torchscript || each == Framework::oneflow;
  };
  return (from == Framework::paddle && torch_like(to)) ||
         (torch_like(from) && to == Framework::paddle);
}

}  // namespace

std::string root_suggestion(const Contents& contents) {
  for (const std::string_view key : {"state_dict", "model", "model_state", "model_state_dict"}) {
    const Value weights = contents.graph.find(contents.root, key);
    if (weights == kAbsent || is_leaf(contents.graph, weights)) continue;
    return fmt::format(
        "the weights seem to be under '{0}'; --root {0} takes just them, without that prefix", key);
  }
  return {};
}

void warn_of_losses(const Contents& contents, const Format& format,
                    std::vector<Warning>& warnings) {
  const Graph& graph = contents.graph;
  bool internal_names = false;
  bool optimizer_state = false;
  bool matrices = false;
  bool attributes = false;
  graph.for_each_reachable(contents.root, [&](Value value) {
    if (graph.is(value, Kind::dict) && graph.extras(value).attributes != kAbsent) {
      attributes |= !has_only_metadata(graph, value) &&
                    !keeps_dict_attributes(graph, value, format.framework);
    }
    if (!graph.is(value, Kind::tensor)) return;
    const TensorNode& tensor = graph.tensor(value);
    internal_names |= !tensor.internal_name.empty();
    optimizer_state |= tensor.optimizer_state;
    matrices |= tensor.view.shape.size() == 2;
    attributes |= (tensor.attributes != kAbsent || tensor.subclass != kAbsent) &&
                  format.framework != Framework::torch;
  });
  const auto warn = [&](const char* kind, std::string message) {
    warnings.push_back({kind, "", std::move(message)});
  };
  if (internal_names && format.name != "paddle") {
    warn(
        "name-table-lost",
        fmt::format("{} has no place for Paddle's name table, which the keys of a .pdopt depend on",
                    format.name));
  }
  if (optimizer_state && format.name != "paddle-static") {
    warn("pdopt-merged",
         "the .pdopt's variables are merged with the parameters; --optimizer GLOB or --like parts "
         "them again");
  }
  if (attributes) {
    warn(
        "attributes-lost",
        fmt::format("{} has no place for the Python subclasses and attributes of tensors and dicts",
                    format.name));
  }
  if (matrices && !contents.orientation_chosen &&
      crosses_orientation(contents.framework, format.framework)) {
    warn("orientation",
         "2-D weights keep their orientation; Paddle's Linear weights are transposed to torch's "
         "and OneFlow's (see --preset)");
  }
  if (contents.program && contents.program->format != format.name) {
    warn("program-left-behind",
         fmt::format("the program {} is left behind", quote(contents.program->path)));
  }
  const bool has_metadata = std::any_of(contents.metadata.begin(), contents.metadata.end(),
                                        [](const auto& pair) { return pair.first != "format"; });
  if (has_metadata && format.name != "safetensors") {
    warn("metadata-lost", fmt::format("{} has no place for the safetensors metadata", format.name));
  }
  if (const std::string suggestion = root_suggestion(contents);
      !suggestion.empty() && format.abilities.needs_distinct_names) {
    warn("flattened", suggestion);
  }
}

}  // namespace ckpt

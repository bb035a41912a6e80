#include "formats/common/losses.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "model/facts/traits.h"
#include "model/facts/typed_keys.h"
#include "model/names.h"

namespace ckpt {
namespace {

bool crosses_orientation(Framework from, Framework to) {
  return (from == Framework::paddle && is_torch_like(to)) ||
         (is_torch_like(from) && to == Framework::paddle);
}

void warn_of_typed_keys(const Contents& contents, const Format& format,
                        std::vector<Warning>& warnings) {
  TraitTally keys;
  for_each_typed_key(contents, [&](const std::string& name, Value) { keys.add(Trait::key, name); });
  keys.warn(warnings, "keys-lost", [&](std::string_view what) {
    return fmt::format("{} has only names, so {} become text", format.name, what);
  });
}

}  // namespace

bool is_paddle_label(std::string_view label) {
  return label == "np" || label == "pd" || label == "paddle";
}

Framework layout_of(const Contents& contents) {
  if (contents.ported_to != Framework::none) return contents.ported_to;
  const std::string* label = find_pair(contents.metadata, "format");
  // "np" is also what plain NumPy arrays get.
  const bool labelled = label != nullptr && is_paddle_label(*label) && *label != "np";
  return labelled ? Framework::paddle : contents.framework;
}

bool is_torch_like(Framework framework) {
  return framework == Framework::torch || framework == Framework::torchscript ||
         framework == Framework::oneflow;
}

std::optional<Message> root_suggestion(const Contents& contents) {
  for (const std::string_view key : {"state_dict", "model", "model_state", "model_state_dict"}) {
    const Value weights = contents.graph.find(contents.root, key);
    if (weights == kAbsent || is_leaf(contents.graph, weights)) continue;
    return say("the weights seem to be under '{}'", key,
               with({{Option::root, std::string(key)}}, "takes just them, without that prefix"));
  }
  return std::nullopt;
}

void warn_of_losses(const Contents& contents, const Format& format,
                    std::vector<Warning>& warnings) {
  const Graph& graph = contents.graph;
  bool internal_names = false;
  std::set<const Annotation*> lost;
  bool matrices = false;
  graph.for_each_reachable(contents.root, [&](Value value) {
    if (!graph.is(value, Kind::tensor)) return;
    const TensorNode& tensor = graph.tensor(value);
    internal_names |= !tensor.internal_name.empty();
    for (const auto& [annotation, text] : tensor.annotations.entries()) {
      if (annotation->when_lost != nullptr && !format.keeps_annotation(*annotation) &&
          lost.insert(annotation).second)
        warnings.push_back(annotation->when_lost());
    }
    matrices |= tensor.view.shape.size() == 2;
  });
  const auto warn = [&](const char* kind, const Message& message) {
    warnings.push_back(make_warning(kind, "", message));
  };
  if (internal_names && !format.abilities.keeps_internal_names) {
    warn(
        "name-table-lost",
        fmt::format("{} has no place for Paddle's name table, which the keys of a .pdopt depend on",
                    format.name));
  }
  if (matrices && !contents.orientation_chosen &&
      crosses_orientation(layout_of(contents), format.framework)) {
    warn(
        "orientation",
        say("2-D weights keep their orientation; Paddle's Linear weights are transposed to torch's "
            "and OneFlow's",
            Remedy{"see", {Option::preset}, ""}));
  }
  if (crosses_orientation(contents.ported_to, format.framework)) {
    warn("preset-direction",
         fmt::format("the preset ports the weights to {}, but they are written as {}",
                     contents.ported_to == Framework::paddle ? "Paddle" : "torch", format.name));
  }
  if (const Companion* program = contents.program();
      program != nullptr && program->format != format.name)
    warn("program-left-behind", fmt::format("the program {} is left behind", quote(program->path)));
  if (!contents.changed_config_keys.empty() && !format.takes(Option::config)) {
    warn("config-not-written",
         say("the model's config.json has to change too, in {}, and {} has no config",
             quote_some(contents.changed_config_keys), format.name,
             with({{Option::to, "hf"}}, "writes it")));
  }
  const bool has_metadata = std::any_of(contents.metadata.begin(), contents.metadata.end(),
                                        [](const auto& pair) { return pair.first != "format"; });
  if (has_metadata && !format.takes(Option::metadata)) {
    warn("metadata-lost", fmt::format("{} has no place for the safetensors metadata", format.name));
  }
  if (format.abilities.structure == Structure::flat_tensors)
    warn_of_typed_keys(contents, format, warnings);
  if (const auto suggestion = root_suggestion(contents);
      suggestion && format.abilities.needs_distinct_names) {
    warn("flattened", *suggestion);
  }
}

}  // namespace ckpt

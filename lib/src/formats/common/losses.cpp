#include "formats/common/losses.h"

#include <algorithm>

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

// Whose layout the weights have, as far as anything tells.
Framework layout_of(const Contents& contents) {
  if (contents.ported_to != Framework::none) return contents.ported_to;
  const std::string* label = find_pair(contents.metadata, "format");
  // "np" is also what plain NumPy arrays get.
  const bool labelled = label != nullptr && is_paddle_label(*label) && *label != "np";
  return labelled ? Framework::paddle : contents.framework;
}

// Loaders go by the label, which is the source's or else "pt". Unset if it fits the weights.
std::optional<Message> label_problem(const Contents& contents) {
  const std::string* kept = find_pair(contents.metadata, "format");
  const std::string label = kept != nullptr ? *kept : "pt";
  if (contents.ported_to == Framework::torch && is_paddle_label(label)) {
    return say("the weights are ported to torch, but keep the label format={}", label,
               with({{Option::metadata, "format=pt"}}, "changes it"));
  }
  if (label != "pt" || layout_of(contents) != Framework::paddle) return std::nullopt;
  Message message = say("Paddle's weights get torch's label, format=pt",
                        use({{Option::metadata, "format=np"}}, "for PaddleNLP"));
  if (contents.ported_to == Framework::none)
    message += with({{Option::preset, "paddle-to-torch"}}, "for torch");
  return message += with({{Option::metadata, "format=pt"}}, "to keep it");
}

// The keys that PyText looks up in a snapshot of this version, and would not find.
std::vector<std::string> missing_snapshot_keys(const Contents& contents) {
  const Graph& graph = contents.graph;
  const auto has = [&](std::string_view key) { return graph.find(contents.root, key) != kAbsent; };
  constexpr const char* kVersionKey = "pytext_serialization_version";
  // Without these it is no longer meant as a snapshot.
  if (!has(kVersionKey) && !(contents.format == "pytext" && has("config_json"))) return {};
  const Value number = graph.find(contents.root, kVersionKey);
  const std::int64_t version = graph.is(number, Kind::integer)               ? graph.integer(number)
                               : has("tensorizers") || has("training_state") ? 3
                                                                             : 1;
  std::vector<std::string> keys = {"data_state", "config_json", "model_state"};
  if (version >= 2) keys.insert(keys.end(), {kVersionKey, "tensorizers"});
  if (version >= 3) keys.emplace_back("training_state");
  std::erase_if(keys, has);
  return keys;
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

void warn_of_losses(const Contents& contents, const Format& format, const SaveOptions& options,
                    std::vector<Warning>& warnings) {
  const Graph& graph = contents.graph;
  bool internal_names = false;
  bool optimizer_state = false;
  bool matrices = false;
  bool weights = false;
  graph.for_each_reachable(contents.root, [&](Value value) {
    if (!graph.is(value, Kind::tensor)) return;
    const TensorNode& tensor = graph.tensor(value);
    internal_names |= !tensor.internal_name.empty();
    optimizer_state |= tensor.optimizer_state;
    matrices |= tensor.view.shape.size() == 2;
    weights |= tensor.view.shape.size() >= 2;
  });
  const auto warn = [&](const char* kind, const Message& message) {
    warnings.push_back(make_warning(kind, "", message));
  };
  if (internal_names && format.name != "paddle") {
    warn(
        "name-table-lost",
        fmt::format("{} has no place for Paddle's name table, which the keys of a .pdopt depend on",
                    format.name));
  }
  if (optimizer_state && format.name != "paddle-static") {
    warn("pdopt-merged",
         say("the .pdopt's variables are merged with the parameters",
             with({{Option::optimizer, "GLOB"}, Option::like}, "parts them again")));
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
  if (weights && format.name == "safetensors" && !options.metadata.contains("format")) {
    if (const auto problem = label_problem(contents)) warn("format-label", *problem);
  }
  if (format.framework == Framework::torch) {
    if (const auto keys = missing_snapshot_keys(contents); !keys.empty()) {
      warn("snapshot-incomplete",
           say("PyText needs {} to load this snapshot", quote_some(keys, keys.size()),
               with({{Option::to, "pytext"}},
                    "writes every key, with None for a part that is left out")));
    }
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
  if (format.abilities.structure == Structure::flat_tensors)
    warn_of_typed_keys(contents, format, warnings);
  if (const auto suggestion = root_suggestion(contents);
      suggestion && format.abilities.needs_distinct_names) {
    warn("flattened", *suggestion);
  }
}

}  // namespace ckpt

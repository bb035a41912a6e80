#include "formats/keras/config.h"

#include <algorithm>

#include "base/error.h"
#include "codecs/json.h"

namespace ckpt {
namespace {

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

// Keras takes a function where the config says "class", so only the name tells them apart.
bool is_class_name(std::string_view name) {
  const std::size_t first = name.find_first_not_of('_');
  return first != std::string_view::npos && name[first] >= 'A' && name[first] <= 'Z';
}

bool is_foreign_to_keras(std::string_view module, std::string_view name) {
  // Keras 2 follows a dot into whatever the module has imported.
  if (name.find('.') != std::string_view::npos && module != "builtins") return true;
  // Keras says this of its own losses and activations too.
  if (module == "builtins") {
    return is_one_of(name, {"eval", "exec", "compile", "open", "__import__", "getattr", "setattr",
                            "breakpoint", "input"});
  }
  const std::string_view package = module.substr(0, module.find('.'));
  if (!is_one_of(package, {"keras", "tf_keras", "keras_hub", "keras_cv", "keras_nlp"})) return true;
  // Its other functions download files, load models and turn its safe mode off.
  const auto is_in = [&](std::string_view part) {
    return module.find(part) != std::string_view::npos;
  };
  return !is_class_name(name) && !is_in(".activations") && !is_in(".losses") && !is_in(".metrics");
}

// In turn: bytecode; any function or operation of TensorFlow's; a pickle; a SavedModel at any path.
bool is_open_ended_layer(std::string_view name) {
  return is_one_of(name, {"Lambda", "TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer",
                          "TorchModuleWrapper", "TFSMLayer"});
}

}  // namespace

std::set<std::string> keras_config_imports(std::string_view json) {
  Graph graph;
  parse_json(graph, json, RepeatedKeys::keep_all, NonFinite::accept);
  std::set<std::string> imports;
  graph.for_each_node([&](Value object) {
    const auto text_at = [&](std::string_view key) {
      const Value value = graph.find(object, key);
      return graph.is(value, Kind::string) ? graph.text(value) : std::string_view();
    };
    const std::string_view type = text_at("class_name");
    if (type.empty()) return;
    if (type == "__lambda__") imports.insert("keras.layers.Lambda");
    const std::string_view module = text_at("module");
    const auto is_foreign = [&](std::string_view name) {
      return !module.empty() && is_foreign_to_keras(module, name);
    };
    std::string_view name = type == "function"       ? text_at("config")
                            : type == "__typespec__" ? text_at("spec_name")
                                                     : type;
    // Keras 2 falls back on this name if the module lacks the other. For a function it is normally
    // "function", and for a registered class "package>Name", which no module has.
    const std::string_view other = text_at("registered_name");
    for (const std::string_view each : {name, other}) {
      if (is_open_ended_layer(each)) imports.insert(fmt::format("keras.layers.{}", each));
    }
    if (!is_foreign(name) && !other.empty() && other != "function" &&
        other.find('>') == std::string_view::npos)
      name = other;
    if (is_foreign(name)) imports.insert(fmt::format("{}.{}", module, name));
  });
  return imports;
}

bool keras_import_runs_code(std::string_view name) {
  return is_one_of(name, {"keras.layers.Lambda", "keras.layers.TorchModuleWrapper"});
}

}  // namespace ckpt

#include "formats/keras/config.h"

#include <algorithm>

#include "base/error.h"
#include "codecs/json.h"

namespace ckpt {
namespace {

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

bool is_foreign_to_keras(std::string_view module, std::string_view name, bool is_function) {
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
  return is_function && !is_in(".activations") && !is_in(".losses") && !is_in(".metrics");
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
    // In turn: bytecode; any function of TensorFlow's; a pickle; a SavedModel at any path.
    if (type == "__lambda__") imports.insert("keras.layers.Lambda");
    if (is_one_of(type,
                  {"Lambda", "TFOpLambda", "SlicingOpLambda", "TorchModuleWrapper", "TFSMLayer"}))
      imports.insert(fmt::format("keras.layers.{}", type));
    const std::string_view module = text_at("module");
    const std::string_view name = type == "function" ? text_at("config") : type;
    if (!module.empty() && is_foreign_to_keras(module, name, type == "function"))
      imports.insert(fmt::format("{}.{}", module, name));
  });
  return imports;
}

bool keras_import_runs_code(std::string_view name) {
  return is_one_of(name, {"keras.layers.Lambda", "keras.layers.TorchModuleWrapper"});
}

}  // namespace ckpt

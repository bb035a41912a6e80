#pragma once

#include <set>
#include <string>
#include <string_view>

// The JSON from which Keras builds a model. It can hold Python's bytecode, and name any module.

namespace ckpt {

/// What Keras would run or import for it beyond its own plain classes, as "module.name".
std::set<std::string> keras_config_imports(std::string_view json);

/// Whether one of those runs code that is in the file.
bool keras_import_runs_code(std::string_view name);

}  // namespace ckpt

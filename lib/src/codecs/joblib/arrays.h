#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "codecs/cursor.h"
#include "model/graph.h"

// joblib pickles a small wrapper in place of each array, and writes the array right after it.
namespace ckpt {

/// Also as scikit-learn once bundled it.
bool is_joblib_module(std::string_view module);
bool is_joblib_wrapper_class(std::string_view module, std::string_view name);
bool is_joblib_wrapper(const Graph& graph, Value object);

/// Steps over the data of a wrapper that has just been given its state, and returns the call that
/// a plain pickle has for that array. Returns `kAbsent` if the array follows as a pickle instead.
Value read_joblib_array(Graph& graph, Value wrapper, Cursor& in);

}  // namespace ckpt

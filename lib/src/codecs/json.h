#pragma once

#include <string_view>

#include "model/graph.h"

namespace ckpt {

enum class RepeatedKeys { refuse, keep_all };

/// Adds a JSON document to `graph`, with objects as dicts and arrays as lists. Text that is not
/// JSON is a "damaged" error that gives the line and column.
Value parse_json(Graph& graph, std::string_view text, RepeatedKeys repeated = RepeatedKeys::refuse);

}  // namespace ckpt

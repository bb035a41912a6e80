#pragma once

#include <string_view>

#include "model/graph.h"

namespace ckpt {

enum class RepeatedKeys { refuse, keep_all };

/// Python's `json` writes the words NaN, Infinity and -Infinity, which JSON lacks.
enum class NonFinite { refuse, accept };

/// Adds a JSON document to `graph`, with objects as dicts and arrays as lists. Text that is not
/// JSON is a "damaged" error that gives the line and column.
Value parse_json(Graph& graph, std::string_view text, RepeatedKeys repeated = RepeatedKeys::refuse,
                 NonFinite non_finite = NonFinite::refuse);

/// For JSON that a person or a Python script wrote.
inline Value parse_users_json(Graph& graph, std::string_view text) {
  return parse_json(graph, text, RepeatedKeys::refuse, NonFinite::accept);
}

}  // namespace ckpt

#pragma once

#include <string_view>
#include <unordered_map>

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

/// The line, counted from 1, on which each object and each key starts.
using JsonLines = std::unordered_map<Value, std::size_t>;

/// For a file that people type, and that may have comments. Repeated keys are all kept.
Value parse_commented_json(Graph& graph, std::string_view text, JsonLines& lines);

}  // namespace ckpt

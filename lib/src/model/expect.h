#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "model/graph.h"

// Typed access to values that came from a file. Each throws a "damaged" error that names `what`
// if the value is absent or of another kind.
namespace ckpt {

std::int64_t expect_integer(const Graph& graph, Value value, std::string_view what);
/// A boolean or, as in old files, an integer.
bool expect_flag(const Graph& graph, Value value, std::string_view what);
std::string_view expect_string(const Graph& graph, Value value, std::string_view what);
/// A list or tuple of at least `fewest` items.
std::span<const Value> expect_sequence(const Graph& graph, Value value, std::string_view what,
                                       std::size_t fewest = 0);
Value expect_dict(const Graph& graph, Value value, std::string_view what);
Shape expect_shape(const Graph& graph, Value value, std::string_view what);

}  // namespace ckpt

#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "model/graph.h"

namespace ckpt {

/// Python's word for it: "int", "str", "dict".
std::string_view type_name(const Graph& graph, Value value);

/// The class of an object, or the name of a symbol.
std::string class_name(const Graph& graph, Value value);

/// A value as JSON for people and scripts to read. It is not meant to be read back. It has a
/// printer of its own, which can stop after the first piece of a value that sharing has made
/// enormous. `indent` is the spaces per level; 0 gives one line.
std::string to_json(const Graph& graph, Value value, int indent = 0);

/// The same in pieces, so that it is never in memory as a whole. If the value cannot be printed,
/// this throws before the first piece.
void write_json(const Graph& graph, Value value, int indent,
                const std::function<void(std::string_view)>& sink);

/// The first piece of that on one line, or all of it if that is shorter than `kJsonPiece`.
std::string start_of_json(const Graph& graph, Value value);
constexpr std::size_t kJsonPiece = 1024;

/// A leaf as one line of text that is equal for equal values and for no others.
/// Manifests store it, so it must not change.
std::string canonical_text(const Graph& graph, Value leaf);

/// A tensor as users see it, whatever its layout.
struct TensorFacts {
  std::string dtype;           ///< Empty if the file does not say.
  std::optional<Shape> shape;  ///< Unset if the file does not say.
  std::string layout;
  std::uint64_t bytes = 0;
};

TensorFacts facts_of(const Graph& graph, Value tensor);

}  // namespace ckpt

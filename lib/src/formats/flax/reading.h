#pragma once

#include <string_view>

#include "model/graph.h"

namespace ckpt {

/// Whether the bytes begin a map whose first key is text.
bool starts_like_flax(std::string_view head);

/// Whether the start of the file is MessagePack with one of Flax's arrays in it.
bool shows_flax_array(const SourcePtr& file);

/// Adds the one MessagePack value that the file is. Arrays stay in the file. Orbax's placeholders
/// stay strings, and anything else that stands for an array elsewhere is refused.
Value read_flax_tree(Graph& graph, SourcePtr file);

}  // namespace ckpt

#pragma once

#include <string_view>

#include "model/graph.h"

namespace ckpt {

/// Whether the bytes begin a map whose first key is text.
bool starts_like_flax(std::string_view head);

enum class FlaxLikeness {
  none,
  plain_values,  ///< One value with text for keys, which any program could have written.
  has_array,
};

/// Goes by the file's first 64 KiB. `head` is what has been read of those already.
FlaxLikeness likeness_to_flax(const SourcePtr& file, std::string_view head);

/// Adds the one MessagePack value that the file is. Arrays stay in the file. Orbax's placeholders
/// stay strings, and anything else that stands for an array elsewhere is refused.
Value read_flax_tree(Graph& graph, SourcePtr file);

}  // namespace ckpt

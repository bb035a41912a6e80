#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "model/contents.h"

// Nesting and plain values, as JSON text in a metadata entry of our own. Other readers see only
// the tensors, under their flattened names.
namespace ckpt {

constexpr std::string_view kStructureKeyPrefix = "ckpt.structure.";
constexpr std::string_view kStructureKey = "ckpt.structure.v1";
constexpr std::uint64_t kLargestSafetensorsHeader = 100'000'000;

/// Unset for a flat dict of tensors, which needs none.
std::optional<std::string> encode_structure(const Graph& graph, Value root);

/// Rebuilds the root, which is a flat dict of tensors, from the metadata entry `key`. If another
/// program has since added or removed tensors, it stays flat, with a warning.
void restore_structure(Contents& contents, std::string_view key, std::string_view text);

}  // namespace ckpt

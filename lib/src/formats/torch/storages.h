#pragma once

#include <optional>
#include <string_view>

#include "model/graph.h"

namespace ckpt {

/// The integer that a legacy stream starts with, in two's complement.
constexpr std::string_view kLegacyMagic = "\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19";

/// The elements of a class such as `torch.FloatStorage`. An untyped storage holds bytes.
DType dtype_of_storage_class(const Graph& graph, Value symbol);
/// Unset for the newer dtypes, which go in untyped storages.
std::optional<std::string_view> storage_class_of(DType dtype);

/// The persistent id by which a pickle refers to a storage.
struct StorageId {
  DType dtype = DType::uint8;
  std::string_view key;
  std::uint64_t bytes = 0;
  Value window = kAbsent;  ///< In early files: (key, offset, count) of the part that is meant.
};

/// Unset if `value` is not one.
std::optional<StorageId> storage_id_of(const Graph& graph, Value value);

}  // namespace ckpt

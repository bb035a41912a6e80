#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "model/graph.h"

// What Flax's reader and writer, and Orbax, agree on.
namespace ckpt {

enum class FlaxExtension : std::int8_t {
  array = 1,
  complex = 2,
  scalar = 3,
  tuple = 4,  ///< Only Orbax has it.
};

/// The key that marks a map as one array in several chunks.
constexpr std::string_view kChunkedArrayKey = "__msgpack_chunked_array__";

/// NumPy's, and those of ml_dtypes that fill whole bytes. JAX's names for them are ours.
std::vector<DType> jax_dtypes();
/// Throws an "unsupported" error for the name of any other.
DType jax_dtype_named(std::string_view name);

/// The name of the array that this value stands for in one of Orbax's files; unset for others.
std::optional<std::string_view> orbax_placeholder(const Graph& graph, Value value);
/// Whether it stands for an array that Flax saved from several processes, in a folder of its own.
bool is_gda_placeholder(const Graph& graph, Value value);

}  // namespace ckpt

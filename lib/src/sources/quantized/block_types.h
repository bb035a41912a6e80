#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "ckpt/wording.h"
#include "kernels/ggml_blocks.h"
#include "model/graph.h"

// Tensors of `Layout::blocks`. Their view is of `bits8`, which nothing takes for numbers, and has
// the bytes of a row as its last axis.
namespace ckpt {

struct BlockType {
  std::string_view name;
  std::uint32_t id;  ///< ggml's.
  std::uint32_t elements;
  std::uint32_t bytes;
  BlockCoding coding = BlockCoding::none;
};

/// Null if ggml has no such type of block.
const BlockType* block_type_with_id(std::uint32_t id);

/// The bytes that a tensor of that shape takes. Throws unless its rows are whole blocks.
std::uint64_t byte_size(const BlockType& type, const Shape& shape);
Value add_block_tensor(Graph& graph, const BlockType& type, const Shape& shape, SourcePtr bytes);

/// Null for a tensor of another layout.
const BlockType* block_type_of(const Graph& graph, Value tensor);

/// The numbers that a tensor stands for: its view, or its blocks as float32. Unset for blocks of a
/// type that cannot be dequantized.
std::optional<Tensor> numbers_of(const Graph& graph, Value tensor);
/// Likewise, but throws an error that says what needs them.
Tensor require_numbers(const Graph& graph, Value tensor, std::string_view name, Option needing);

}  // namespace ckpt

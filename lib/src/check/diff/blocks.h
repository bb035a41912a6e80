#pragma once

#include <deque>

#include "checkpoint/chunks.h"
#include "kernels/change.h"
#include "sources/quantized/block_types.h"

// GGUF's quantized blocks are measured by the numbers that they stand for.
namespace ckpt::diffs {

/// Keeps the nodes that it makes.
class Decodings {
 public:
  /// A dense node if the tensor is of blocks that can be dequantized; otherwise the graph's own.
  const TensorNode& numbers(const Graph& graph, Value tensor);

 private:
  std::deque<TensorNode> nodes_;
};

/// The bytes of two tensors of one shape and one type of blocks, which can be dequantized.
struct StoredBlocks {
  const BlockType* type;
  SourcePtr before;
  SourcePtr after;
};

/// For a chunk of their elements. One read serves both the sums and `ChangeSums::bytes_differ`.
ChangeSums measure_blocks(const StoredBlocks& blocks, const Chunk& chunk);

}  // namespace ckpt::diffs

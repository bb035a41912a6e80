#include "check/diff/blocks.h"

#include <algorithm>
#include <cstring>

#include "sources/element_source.h"

namespace ckpt::diffs {

const TensorNode& Decodings::numbers(const Graph& graph, Value tensor) {
  const TensorNode& node = graph.tensor(tensor);
  if (node.layout != Layout::blocks) return node;
  std::optional<Tensor> decoded = numbers_of(graph, tensor);
  return decoded ? nodes_.emplace_back(TensorNode{std::move(*decoded)}) : node;
}

ChangeSums measure_blocks(const StoredBlocks& blocks, const Chunk& chunk) {
  const BlockType& type = *blocks.type;
  const std::size_t total = chunk.count / type.elements;
  const std::size_t step = std::min(total, kScratchBytes / sizeof(float) / type.elements);
  const auto old_bytes = make_scratch(step * type.bytes);
  const auto new_bytes = make_scratch(step * type.bytes);
  const auto old_numbers = make_scratch(step * type.elements * sizeof(float));
  const auto new_numbers = make_scratch(step * type.elements * sizeof(float));
  ChangeSums sums;
  for (std::size_t done = 0; done < total; done += step) {
    const std::size_t count = std::min(step, total - done);
    const std::uint64_t offset = (chunk.first / type.elements + done) * type.bytes;
    blocks.before->read(offset, {old_bytes.get(), count * type.bytes});
    blocks.after->read(offset, {new_bytes.get(), count * type.bytes});
    const bool differ = std::memcmp(old_bytes.get(), new_bytes.get(), count * type.bytes) != 0;
    sums.bytes_differ |= differ;
    decode_blocks(type.coding, old_bytes.get(), count, old_numbers.get());
    if (differ) decode_blocks(type.coding, new_bytes.get(), count, new_numbers.get());
    add_change({DType::float32, old_numbers.get()},
               {DType::float32, (differ ? new_numbers : old_numbers).get()}, count * type.elements,
               sums);
  }
  return sums;
}

}  // namespace ckpt::diffs

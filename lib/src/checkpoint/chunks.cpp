#include "checkpoint/chunks.h"

#include <algorithm>

#include "base/bytes.h"
#include "sources/element_source.h"

namespace ckpt {
namespace {

// Whatever the number of workers, so that sums are grouped the same way.
constexpr std::size_t kTaskBytes = 4 * kMiB;

}  // namespace

DenseTensor::DenseTensor(const Tensor& tensor)
    : dtype(tensor.dtype), bytes(dense_bytes(tensor)), contiguous(is_contiguous(tensor)) {}

Chunks::Chunks(const Runtime& runtime, unsigned sides) : sides_(sides), buffers_(runtime, sides) {}

void Chunks::add(std::uint64_t elements, std::size_t widest, bool contiguous) {
  const std::size_t per_task = kTaskBytes / widest;
  tensors_.push_back({elements, per_task,
                      (contiguous ? kScratchBytes : buffers_.block_size()) / widest,
                      size() + divide_up(elements, per_task)});
  total_bytes_ += elements * widest;
}

void Chunks::add(const DenseTensor& tensor) {
  add(tensor.bytes->size() / item_size(tensor.dtype), item_size(tensor.dtype), tensor.contiguous);
}

Chunk Chunks::operator[](std::size_t task) const {
  const auto cut = std::partition_point(tensors_.begin(), tensors_.end(),
                                        [&](const Cut& each) { return each.end_task <= task; });
  const std::uint64_t first =
      (task - (cut == tensors_.begin() ? 0 : cut[-1].end_task)) * cut->elements_per_task;
  return {static_cast<std::size_t>(cut - tensors_.begin()), first,
          std::min<std::uint64_t>(cut->elements_per_task, cut->elements - first)};
}

RangeReader Chunks::reader_of(const Chunk& chunk, const DenseTensor& tensor, unsigned worker,
                              unsigned side) const {
  const std::size_t size = item_size(tensor.dtype);
  return {*tensor.bytes, chunk.first * size, chunk.count * size, buffers_, worker * sides_ + side};
}

}  // namespace ckpt

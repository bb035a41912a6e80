#include "ops/chunks.h"

#include <algorithm>

#include "model/bytes.h"
#include "sources/element_source.h"

namespace ckpt {
namespace {

// Whatever the number of workers, so that sums are grouped the same way.
constexpr std::size_t kTaskBytes = 4 * kMiB;
// Mapped pages count against the memory bound, and more cores than this fill the memory bus anyway.
constexpr unsigned kMostMappings = 4;
constexpr std::size_t kSmallestMapping = 512 * kKiB;

}  // namespace

DenseTensor::DenseTensor(const Tensor& tensor)
    : dtype(tensor.dtype), bytes(dense_bytes(tensor)), contiguous(is_contiguous(tensor)) {}

Chunks::Chunks(const Runtime& runtime, unsigned sides)
    : sides_(sides),
      maps_(runtime.map_files && sides * worker_count(runtime) <= kMostMappings),
      block_size_(block_size_for(sides * worker_count(runtime))),
      buffers_(block_size_ * sides * worker_count(runtime)) {}

void Chunks::add(std::uint64_t elements, std::size_t widest, bool contiguous) {
  const std::size_t per_task = kTaskBytes / widest;
  tensors_.push_back({elements, per_task, (contiguous ? kScratchBytes : block_size_) / widest,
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

Chunks::Reader::Reader(const Chunks& chunks, const Chunk& chunk, const DenseTensor& tensor,
                       unsigned worker, unsigned side)
    : tensor_(tensor),
      first_(chunk.first),
      room_(chunks.buffers_.data() + (worker * chunks.sides_ + side) * chunks.block_size_) {
  const std::size_t size = item_size(tensor.dtype);
  if (!chunks.maps_ || chunk.count * size < kSmallestMapping) return;
  if (auto place = place_of(*tensor.bytes, chunk.first * size))
    mapping_.emplace(std::move(*place), chunk.count * size);
}

std::span<const std::byte> Chunks::Reader::read(const Chunk& part) const {
  const std::size_t size = item_size(tensor_.dtype);
  if (!mapping_ || mapping_->data() == nullptr) {
    tensor_.bytes->read(part.first * size, {room_, part.count * size});
    return {room_, part.count * size};
  }
  const std::span data(mapping_->data() + (part.first - first_) * size, part.count * size);
  note_seen(*tensor_.bytes, part.first * size, data);
  return data;
}

void Chunks::Reader::finish() const {
  if (mapping_) mapping_->require_intact();
}

}  // namespace ckpt

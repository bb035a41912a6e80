#include "checkpoint/chunks.h"

#include <algorithm>

#include "base/bytes.h"
#include "sources/element_source.h"
#include "storage/remote/reading/bulk_reads.h"

namespace ckpt {
namespace {

// Whatever the number of workers, so that sums are grouped the same way.
constexpr std::size_t kTaskBytes = 4 * kMiB;

bool any_is_remote(std::span<const DenseTensor> tensors) {
  return std::ranges::any_of(tensors,
                             [](const DenseTensor& each) { return reads_remotely(*each.bytes); });
}

}  // namespace

DenseTensor::DenseTensor(const Tensor& tensor)
    : dtype(tensor.dtype), bytes(dense_bytes(tensor)), contiguous(is_contiguous(tensor)) {}

Chunks::Chunks(const Runtime& runtime, std::span<const DenseTensor> tensors,
               std::span<const DenseTensor> others)
    : first_side_(tensors),
      second_side_(others),
      remote_(any_is_remote(tensors) || any_is_remote(others)),
      runtime_(remote_ ? for_remote_reads(runtime) : runtime),
      sides_(others.empty() ? 1 : 2),
      buffers_(runtime_, sides_) {
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const DenseTensor& one = tensors[i];
    const DenseTensor& other = others.empty() ? one : others[i];
    add(one.bytes->size() / item_size(one.dtype),
        std::max(item_size(one.dtype), item_size(other.dtype)), one.contiguous && other.contiguous);
  }
}

void Chunks::add(std::uint64_t elements, std::size_t widest, bool contiguous) {
  const std::size_t per_task = kTaskBytes / widest;
  tensors_.push_back({elements, per_task,
                      (contiguous ? kScratchBytes : buffers_.block_size()) / widest,
                      size() + divide_up(elements, per_task)});
  total_bytes_ += elements * widest;
}

void Chunks::for_each_task(const std::function<void(std::size_t, unsigned)>& task) const {
  if (!remote_) return parallel_for(runtime_, size(), task);
  const auto reads_of = [&](std::size_t index, RemoteRanges& ranges) {
    const Chunk chunk = (*this)[index];
    for (const std::span<const DenseTensor> side : {first_side_, second_side_}) {
      if (side.empty()) continue;
      const DenseTensor& tensor = side[chunk.tensor];
      const std::size_t width = item_size(tensor.dtype);
      foretell(*tensor.bytes, {chunk.first * width, (chunk.first + chunk.count) * width}, ranges);
    }
  };
  parallel_reads(runtime_, size(), reads_of, task);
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

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "ckpt/runtime.h"
#include "model/tensor.h"
#include "runtime/workers.h"
#include "storage/range_reader.h"

namespace ckpt {

/// A tensor's bytes in C order, and how to read them fastest.
struct DenseTensor {
  explicit DenseTensor(const Tensor& tensor);

  DType dtype;
  SourcePtr bytes;
  bool contiguous;
};

/// A run of one tensor's elements; of its bytes, if the elements are narrower than that.
struct Chunk {
  std::size_t tensor = 0;
  std::uint64_t first = 0;
  std::size_t count = 0;
};

/// Cuts tensors into tasks for the workers, and gives each worker its buffers.
class Chunks {
 public:
  /// A task reads from `sides` tensors at once.
  Chunks(const Runtime& runtime, unsigned sides);

  /// `widest` is the largest element size among the sides.
  void add(std::uint64_t elements, std::size_t widest, bool contiguous);
  void add(const DenseTensor& tensor);

  std::size_t size() const { return tensors_.empty() ? 0 : tensors_.back().end_task; }
  std::uint64_t total_bytes() const { return total_bytes_; }
  Chunk operator[](std::size_t task) const;

  /// Calls `visit(part, data)` for consecutive parts of a chunk, small enough to stay in the cache
  /// unless the tensor needs large reads. Their sizes are multiples of 64 KiB, but for the last.
  template <class Visit>
  void for_each_part(const Chunk& chunk, unsigned worker, const DenseTensor& tensor,
                     Visit&& visit) const {
    RangeReader reader = reader_of(chunk, tensor, worker, 0);
    for_each_step(chunk, [&](const Chunk& part) {
      visit(part, reader.next(part.count * item_size(tensor.dtype)));
    });
    reader.finish();
  }

  /// Likewise, with the data of two tensors.
  template <class Visit>
  void for_each_part(const Chunk& chunk, unsigned worker, const DenseTensor& first,
                     const DenseTensor& second, Visit&& visit) const {
    RangeReader one = reader_of(chunk, first, worker, 0);
    RangeReader other = reader_of(chunk, second, worker, 1);
    for_each_step(chunk, [&](const Chunk& part) {
      const std::span<const std::byte> data = one.next(part.count * item_size(first.dtype));
      visit(part, data, other.next(part.count * item_size(second.dtype)));
    });
    one.finish();
    other.finish();
  }

 private:
  RangeReader reader_of(const Chunk& chunk, const DenseTensor& tensor, unsigned worker,
                        unsigned side) const;

  template <class Visit>
  void for_each_step(const Chunk& chunk, Visit&& visit) const {
    const std::size_t step = tensors_[chunk.tensor].elements_per_part;
    for (std::size_t done = 0; done < chunk.count; done += step)
      visit(Chunk{chunk.tensor, chunk.first + done, std::min(step, chunk.count - done)});
  }

  struct Cut {
    std::uint64_t elements;
    std::size_t elements_per_task;
    std::size_t elements_per_part;
    std::size_t end_task;
  };

  unsigned sides_;
  mutable ReadBuffers buffers_;
  std::vector<Cut> tensors_;
  std::uint64_t total_bytes_ = 0;
};

}  // namespace ckpt

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "ckpt/runtime.h"
#include "io/workers.h"
#include "model/tensor.h"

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

  /// Calls `visit(part)` for consecutive parts of a chunk, small enough to stay in the cache unless
  /// the tensor needs large reads. Their sizes are multiples of 64 KiB, but for the last.
  template <class Visit>
  void for_each_part(const Chunk& chunk, Visit&& visit) const {
    const std::size_t step = tensors_[chunk.tensor].elements_per_part;
    for (std::size_t done = 0; done < chunk.count; done += step) {
      visit(Chunk{chunk.tensor, chunk.first + done, std::min(step, chunk.count - done)});
    }
  }

  std::span<const std::byte> read(const DenseTensor& tensor, const Chunk& part, unsigned worker,
                                  unsigned side = 0) const;

 private:
  struct Cut {
    std::uint64_t elements;
    std::size_t elements_per_task;
    std::size_t elements_per_part;
    std::size_t end_task;
  };

  unsigned sides_;
  std::size_t block_size_;
  Buffer buffers_;
  std::vector<Cut> tensors_;
  std::uint64_t total_bytes_ = 0;
};

}  // namespace ckpt

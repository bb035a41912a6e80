#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "ckpt/runtime.h"
#include "io/mapping.h"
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

  /// Calls `visit(part, data)` for consecutive parts of a chunk, small enough to stay in the cache
  /// unless the tensor needs large reads. Their sizes are multiples of 64 KiB, but for the last.
  template <class Visit>
  void for_each_part(const Chunk& chunk, unsigned worker, const DenseTensor& tensor,
                     Visit&& visit) const {
    const Reader reader(*this, chunk, tensor, worker, 0);
    for_each_step(chunk, [&](const Chunk& part) { visit(part, reader.read(part)); });
    reader.finish();
  }

  /// Likewise, with the data of two tensors.
  template <class Visit>
  void for_each_part(const Chunk& chunk, unsigned worker, const DenseTensor& first,
                     const DenseTensor& second, Visit&& visit) const {
    const Reader one(*this, chunk, first, worker, 0);
    const Reader other(*this, chunk, second, worker, 1);
    for_each_step(chunk, [&](const Chunk& part) {
      const std::span<const std::byte> data = one.read(part);
      visit(part, data, other.read(part));
    });
    one.finish();
    other.finish();
  }

 private:
  /// One tensor's side of a chunk: mapped if that is allowed and pays, and otherwise read.
  class Reader {
   public:
    Reader(const Chunks& chunks, const Chunk& chunk, const DenseTensor& tensor, unsigned worker,
           unsigned side);
    std::span<const std::byte> read(const Chunk& part) const;
    void finish() const;

   private:
    const DenseTensor& tensor_;
    std::uint64_t first_;
    std::byte* room_;
    std::optional<Mapping> mapping_;
  };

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
  bool maps_;
  std::size_t block_size_;
  Buffer buffers_;
  std::vector<Cut> tensors_;
  std::uint64_t total_bytes_ = 0;
};

}  // namespace ckpt

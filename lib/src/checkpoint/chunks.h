#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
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
  /// The tensors must outlive it. With `others`, a task reads from one of each.
  Chunks(const Runtime& runtime, std::span<const DenseTensor> tensors,
         std::span<const DenseTensor> others = {});

  std::size_t size() const { return tensors_.empty() ? 0 : tensors_.back().end_task; }
  std::uint64_t total_bytes() const { return total_bytes_; }
  Chunk operator[](std::size_t task) const;

  /// Runs `task(index, worker)` for each, and hands the results to `fold_result(index, result)`, in
  /// order and one at a time, so that sums and digests do not depend on the number of threads.
  template <class Result, class Task, class Fold>
  void fold(Task&& task, Fold&& fold_result) const {
    std::mutex mutex;
    std::map<std::size_t, Result> early;
    std::size_t next = 0;
    for_each_task([&](std::size_t index, unsigned worker) {
      Result result = task(index, worker);
      const std::lock_guard lock(mutex);
      early.emplace(index, std::move(result));
      while (!early.empty() && early.begin()->first == next) {
        fold_result(next++, early.begin()->second);
        early.erase(early.begin());
      }
    });
  }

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
  /// `widest` is the largest element size among the sides.
  void add(std::uint64_t elements, std::size_t widest, bool contiguous);
  void for_each_task(const std::function<void(std::size_t index, unsigned worker)>& task) const;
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

  std::span<const DenseTensor> first_side_;
  std::span<const DenseTensor> second_side_;
  bool remote_;
  Runtime runtime_;
  unsigned sides_;
  mutable ReadBuffers buffers_;
  std::vector<Cut> tensors_;
  std::uint64_t total_bytes_ = 0;
};

}  // namespace ckpt

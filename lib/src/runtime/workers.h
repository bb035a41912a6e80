#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>

#include "ckpt/runtime.h"

namespace ckpt {

constexpr std::size_t kLargePage = std::size_t{2} << 20;

/// At least 1, and few enough for the memory bound.
unsigned worker_count(const Runtime& runtime);

/// The size of each of `buffers` buffers, so that together they stay inside the memory bound.
std::size_t block_size_for(unsigned buffers);
/// With that many mappings of a few megabytes at once.
bool may_map_files(const Runtime& runtime, unsigned mappings);

void throw_if_cancelled(const Runtime& runtime);

/// Runs `task(index, worker)` for each index. Tasks start in order. After a failure no more start,
/// and the failure of the lowest index is thrown.
void parallel_for(const Runtime& runtime, std::size_t count,
                  const std::function<void(std::size_t index, unsigned worker)>& task);

/// Like `parallel_for`, and hands each task's result to `fold(index, result)`, in order and one at
/// a time, so that sums and digests do not depend on the number of threads.
template <class Result, class Task, class Fold>
void parallel_fold(const Runtime& runtime, std::size_t count, Task&& task, Fold&& fold) {
  std::mutex mutex;
  std::map<std::size_t, Result> early;
  std::size_t next = 0;
  parallel_for(runtime, count, [&](std::size_t index, unsigned worker) {
    Result result = task(index, worker);
    const std::lock_guard lock(mutex);
    early.emplace(index, std::move(result));
    while (!early.empty() && early.begin()->first == next) {
      fold(next++, early.begin()->second);
      early.erase(early.begin());
    }
  });
}

/// Counts bytes from any thread and tells the runtime's observer.
class Progress {
 public:
  Progress(const Runtime& runtime, std::string_view phase, std::uint64_t total);
  void advance(std::uint64_t bytes);

 private:
  const Runtime& runtime_;
  std::string_view phase_;
  std::uint64_t total_;
  std::uint64_t done_ = 0;
  std::mutex mutex_;
};

/// Uninitialised memory that is aligned for direct I/O. Pages cost nothing until they are touched.
class Buffer {
 public:
  explicit Buffer(std::size_t size);
  std::span<std::byte> first(std::size_t size) const { return {data_.get(), size}; }
  std::byte* data() const { return data_.get(); }

 private:
  struct Unmap {
    std::size_t size;
    void operator()(std::byte* data) const;
  };
  std::unique_ptr<std::byte, Unmap> data_;
};

}  // namespace ckpt

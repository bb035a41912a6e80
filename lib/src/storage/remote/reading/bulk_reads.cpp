#include "storage/remote/reading/bulk_reads.h"

#include <algorithm>
#include <bit>

#include "base/limits.h"
#include "storage/remote/reading/read_plan.h"

namespace ckpt {
namespace {

/// A task, with the first of the bytes that it fetches.
struct PlacedTask {
  std::size_t index = 0;
  RemoteRange first;
  std::uint64_t bytes = 0;
};

// `ranges` are the task's own. One that has none stays behind the task before it.
void add_task(std::vector<PlacedTask>& tasks, std::size_t index,
              std::span<const RemoteRange> ranges) {
  PlacedTask task{index, tasks.empty() ? RemoteRange{} : tasks.back().first};
  for (const RemoteRange& range : ranges) {
    // Its longest range says more than a header or a table of scales does.
    if (task.bytes == 0 || range.bytes.size() > task.first.bytes.size()) task.first = range;
    task.bytes += range.bytes.size();
  }
  tasks.push_back(task);
}

void sort_by_place(std::vector<PlacedTask>& tasks) {
  std::ranges::stable_sort(tasks, [](const PlacedTask& a, const PlacedTask& b) {
    return b.first.object != nullptr && (a.first.object == nullptr || a.first < b.first);
  });
}

std::vector<std::span<const PlacedTask>> batches_of(std::span<const PlacedTask> tasks) {
  // Headers and padding must not cost a whole task its place.
  constexpr std::uint64_t kBatchBytes = 4 * kMiB + 64 * kKiB;
  std::vector<std::span<const PlacedTask>> batches;
  for (; !tasks.empty(); tasks = tasks.subspan(batches.back().size())) {
    std::size_t count = 1;
    // A task that foretells nothing may fetch much by itself.
    for (std::uint64_t bytes = tasks[0].bytes; bytes > 0 && count < tasks.size(); ++count) {
      bytes += tasks[count].bytes;
      if (tasks[count].bytes == 0 || bytes > kBatchBytes) break;
    }
    batches.push_back(tasks.first(count));
  }
  return batches;
}

}  // namespace

bool any_reads_remotely(const std::vector<const Source*>& sources) {
  return std::ranges::any_of(
      sources, [](const Source* source) { return source != nullptr && reads_remotely(*source); });
}

Runtime for_remote_reads(Runtime runtime) {
  constexpr unsigned kRequestsInFlight = 16;
  if (runtime.threads == 0) runtime.threads = std::max(worker_count(runtime), kRequestsInFlight);
  return runtime;
}

std::size_t remote_block_size(const Runtime& runtime) {
  return std::min<std::size_t>(std::bit_floor(64 * kMiB / worker_count(runtime)), 8 * kMiB);
}

void read_together(std::span<const SourceRead> reads) {
  RemoteRanges ranges;
  std::vector<PlacedTask> tasks;
  for (const SourceRead& read : reads) {
    const std::size_t before = ranges.size();
    foretell(*read.source, {read.offset, read.offset + read.out.size()}, ranges);
    add_task(tasks, tasks.size(), std::span(ranges).subspan(before));
  }
  sort_by_place(tasks);
  const ReadPlan plan(std::move(ranges));
  for (const PlacedTask& task : tasks)
    reads[task.index].source->read(reads[task.index].offset, reads[task.index].out);
}

void parallel_reads(const Runtime& runtime, std::size_t count, const TaskForetelling& reads_of,
                    const std::function<void(std::size_t, unsigned)>& task) {
  // Callers keep the results that come before their turn, so only so many are reordered.
  constexpr std::size_t kMostReordered = 32768;
  constexpr std::uint64_t kMostReorderedBytes = 4 * kGiB;
  for (std::size_t next = 0; next < count;) {
    std::vector<PlacedTask> tasks;
    for (std::uint64_t bytes = 0;
         next < count && tasks.size() < kMostReordered && bytes < kMostReorderedBytes; ++next) {
      RemoteRanges ranges;
      reads_of(next, ranges);
      add_task(tasks, next, ranges);
      bytes += tasks.back().bytes;
    }
    sort_by_place(tasks);
    const std::vector<std::span<const PlacedTask>> batches = batches_of(tasks);
    parallel_for(runtime, batches.size(), [&](std::size_t batch, unsigned worker) {
      RemoteRanges ranges;
      for (const PlacedTask& each : batches[batch]) reads_of(each.index, ranges);
      const ReadPlan plan(std::move(ranges));
      for (const PlacedTask& each : batches[batch]) task(each.index, worker);
    });
  }
}

}  // namespace ckpt

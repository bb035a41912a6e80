#include "runtime/workers.h"

#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <exception>
#include <system_error>
#include <thread>
#include <vector>

#include "base/bytes.h"
#include "base/limits.h"
#include "runtime/job.h"

namespace ckpt {
namespace {

constexpr unsigned kMostWorkers = 32;
constexpr std::size_t kBufferBudget = 16 * kMiB;
constexpr std::size_t kLargestBlock = 4 * kMiB;

unsigned usable_cores() {
  cpu_set_t cores;
  if (::sched_getaffinity(0, sizeof cores, &cores) != 0) return std::thread::hardware_concurrency();
  return static_cast<unsigned>(CPU_COUNT(&cores));
}

}  // namespace

std::string_view version() {
  return CKPT_VERSION;
}

unsigned worker_count(const Runtime& runtime) {
  return std::clamp(runtime.threads != 0 ? runtime.threads : usable_cores(), 1U, kMostWorkers);
}

std::size_t block_size_for(unsigned buffers) {
  return std::min(std::bit_floor(kBufferBudget / buffers), kLargestBlock);
}

bool may_map_files(const Runtime& runtime, unsigned mappings) {
  // Mapped pages count against the memory bound, and more cores than this fill the memory bus
  // anyway.
  constexpr unsigned kMostMappings = 4;
  return runtime.map_files && mappings <= kMostMappings;
}

void throw_if_cancelled(const Runtime& runtime) {
  if (runtime.cancelled != nullptr && runtime.cancelled->load()) fail(ErrorKind::io, "interrupted");
}

void parallel_for(const Runtime& runtime, std::size_t count,
                  const std::function<void(std::size_t, unsigned)>& task) {
  std::atomic<std::size_t> next = 0;
  std::mutex mutex;
  std::exception_ptr failure;
  std::size_t failed_index = count;
  const JobScope scope(runtime);
  const JobContext& context = job_context();
  const auto work = [&](unsigned worker) {
    const JobScope own(context);
    std::size_t index = 0;
    try {
      // A task that is claimed always runs: later ones may be waiting for their turn after it.
      for (throw_if_cancelled(runtime); (index = next++) < count; throw_if_cancelled(runtime)) {
        task(index, worker);
      }
    } catch (...) {
      next = count;
      const std::lock_guard lock(mutex);
      if (!failure || index < failed_index) {
        failure = std::current_exception();
        failed_index = index;
      }
    }
  };
  {
    std::vector<std::jthread> helpers;
    const std::size_t workers = count > 1 ? std::min<std::size_t>(worker_count(runtime), count) : 1;
    for (unsigned worker = 1; worker < workers; ++worker) {
      try {
        helpers.emplace_back(work, worker);
      } catch (const std::system_error&) {
        break;  // Out of threads: those that did start do the work.
      }
    }
    work(0);
  }
  if (failure) std::rethrow_exception(failure);
}

Progress::Progress(const Runtime& runtime, std::string_view phase, std::uint64_t total)
    : runtime_(runtime), phase_(phase), total_(total) {
  advance(0);
}

void Progress::advance(std::uint64_t bytes) {
  if (!runtime_.progress) return;
  const std::lock_guard lock(mutex_);
  done_ += bytes;
  runtime_.progress(phase_, done_, total_);
}

// A length of whole large pages makes the system align it to them, and a disk takes a large page
// as one piece. The remainder stays in small pages, which cost less to clear.
Buffer::Buffer(std::size_t size) : data_(nullptr, Unmap{round_up(size, kLargePage)}) {
  void* data = ::mmap(nullptr, data_.get_deleter().size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) throw std::bad_alloc();
  ::madvise(data, size, MADV_HUGEPAGE);
  data_.reset(static_cast<std::byte*>(data));
}

void Buffer::Unmap::operator()(std::byte* data) const {
  ::munmap(data, size);
}

}  // namespace ckpt

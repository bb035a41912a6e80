#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "ckpt/runtime.h"

// `Source::read` takes no runtime, but a read over a network must stop when it is cancelled, and be
// counted for its command. So each thread knows which job it works for.

namespace ckpt {

/// What the threads of one command, or one call of the library, share.
class Job {
 public:
  std::atomic<std::uint64_t> requests = 0;
  std::atomic<std::uint64_t> bytes_read = 0;
  std::atomic<std::uint64_t> bytes_written = 0;

  /// The result of the first `make()` under this key, such as the commit of a branch.
  template <class T, class Make>
  std::shared_ptr<T> once(const std::string& key, Make&& make) {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<void>& kept = kept_[key];
    if (!kept) kept = std::shared_ptr<T>(make());
    return std::static_pointer_cast<T>(kept);
  }

 private:
  std::recursive_mutex mutex_;
  std::map<std::string, std::shared_ptr<void>> kept_;
};

/// A thread's part in a job. `parallel_for` hands it on to its workers.
struct JobContext {
  std::shared_ptr<Job> job;  ///< Null outside any scope.
  const std::atomic<bool>* cancelled = nullptr;
  /// Clearing up after a failure: it cannot be cancelled, and so must give up soon.
  bool winding_up = false;
  /// Runs after each `sleep_in_job`, and may throw: what was allowed before a wait may not be now.
  const std::function<void()>* after_sleep = nullptr;
  /// Whether a source may map a few megabytes of a file while it is read.
  bool may_map = false;
};

const JobContext& job_context();

/// Sets this thread's context while it lives.
class JobScope {
 public:
  explicit JobScope(JobContext context);
  /// Joins the job under way, or begins one.
  explicit JobScope(const Runtime& runtime);
  JobScope(const JobScope&) = delete;
  JobScope& operator=(const JobScope&) = delete;
  ~JobScope();

  static JobScope for_winding_up();

 private:
  JobContext context_;
  const JobContext* outer_;
};

bool job_is_cancelled();
void throw_if_job_cancelled();
/// Throws as soon as the job is cancelled.
void sleep_in_job(std::chrono::milliseconds time);

}  // namespace ckpt

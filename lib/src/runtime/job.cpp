#include "runtime/job.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "base/immortal.h"
#include "runtime/workers.h"

namespace ckpt {
namespace {

constinit Immortal<JobContext> no_job;
thread_local const JobContext* innermost_job = nullptr;

JobContext context_for(const Runtime& runtime) {
  JobContext context = job_context();
  if (!context.job) context.job = std::make_shared<Job>();
  if (runtime.cancelled != nullptr && !context.winding_up) context.cancelled = runtime.cancelled;
  context.may_map = may_map_files(runtime, worker_count(runtime));
  return context;
}

}  // namespace

const JobContext& job_context() {
  return innermost_job != nullptr ? *innermost_job : *no_job;
}

JobScope::JobScope(JobContext context)
    : context_(std::move(context)), outer_(std::exchange(innermost_job, &context_)) {}

JobScope::JobScope(const Runtime& runtime) : JobScope(context_for(runtime)) {}

JobScope::~JobScope() {
  innermost_job = outer_;
}

JobScope JobScope::for_winding_up() {
  return JobScope(JobContext{job_context().job, nullptr, true});
}

bool job_is_cancelled() {
  return job_context().cancelled != nullptr && job_context().cancelled->load();
}

void throw_if_job_cancelled() {
  throw_if_cancelled({.cancelled = job_context().cancelled});
}

void sleep_in_job(std::chrono::milliseconds time) {
  // A signal handler sets the flag, and can wake nobody.
  constexpr std::chrono::milliseconds kStep{20};
  for (throw_if_job_cancelled(); time.count() > 0; throw_if_job_cancelled()) {
    std::this_thread::sleep_for(std::min(time, kStep));
    time -= kStep;
  }
  if (job_context().after_sleep != nullptr) (*job_context().after_sleep)();
}

}  // namespace ckpt

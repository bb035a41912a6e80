#include "runtime/transfer.h"

namespace ckpt {

Transfer transfer_of(const Job& job) {
  return {job.requests, job.bytes_read, job.bytes_written};
}

void add_transfer(const Transfer& more) {
  Job* job = job_context().job.get();
  if (job == nullptr) return;
  job->requests += more.requests;
  job->bytes_read += more.bytes_read;
  job->bytes_written += more.bytes_written;
}

Transfer operator+(const Transfer& a, const Transfer& b) {
  return {a.requests + b.requests, a.bytes_read + b.bytes_read, a.bytes_written + b.bytes_written};
}

Transfer operator-(const Transfer& later, const Transfer& earlier) {
  return {later.requests - earlier.requests, later.bytes_read - earlier.bytes_read,
          later.bytes_written - earlier.bytes_written};
}

struct RemoteScope::State {
  explicit State(const Runtime& runtime) : scope(runtime) {}

  JobScope scope;
  const Job& job = *job_context().job;
  Transfer before = transfer_of(job);
};

RemoteScope::RemoteScope(const Runtime& runtime) : state_(std::make_unique<State>(runtime)) {}

RemoteScope::~RemoteScope() = default;

std::optional<Transfer> RemoteScope::transfer() const {
  const Transfer since = transfer_of(state_->job) - state_->before;
  return since.requests > 0 ? std::optional(since) : std::nullopt;
}

}  // namespace ckpt

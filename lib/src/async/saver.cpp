#include "async/saver.h"

#include <utility>

#include "async/snapshot.h"
#include "sources/queued.h"

namespace ckpt {

namespace {

void require_own(const SaveHandle::State& state) {
  if (state.process != ::getpid())
    throw Error(ErrorKind::usage, "this save belongs to the process that this one was forked from");
}

}  // namespace

bool SaveHandle::done() const {
  require_own(*state_);
  const std::lock_guard lock(state_->mutex);
  return state_->done;
}

SaveReport SaveHandle::wait() const {
  require_own(*state_);
  std::unique_lock lock(state_->mutex);
  state_->reported = true;
  state_->finished.wait(lock, [&] { return state_->done; });
  if (state_->failure) std::rethrow_exception(state_->failure);
  return state_->report;
}

std::vector<Warning> SaveHandle::warnings() const {
  require_own(*state_);
  const std::lock_guard lock(state_->mutex);
  return state_->report.warnings;
}

bool SaveHandle::is_reported() const {
  require_own(*state_);
  const std::lock_guard lock(state_->mutex);
  return state_->reported;
}

BackgroundSaver::~BackgroundSaver() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    changed_.notify_all();
  }
  if (worker_.joinable()) worker_.join();
}

SaveHandle BackgroundSaver::submit(Checkpoint checkpoint, Write write, bool after_others) {
  const std::lock_guard one_at_a_time(submitting_);
  after_others ? drain() : throw_unreported_failure();
  return enqueue(std::move(checkpoint), std::move(write));
}

SaveHandle BackgroundSaver::start(Checkpoint checkpoint, Write write) {
  const std::lock_guard one_at_a_time(submitting_);
  return enqueue(std::move(checkpoint), std::move(write));
}

SaveHandle BackgroundSaver::enqueue(Checkpoint checkpoint, Write write) {
  Job job{std::move(checkpoint), std::move(write), std::make_shared<SaveHandle::State>()};
  const SaveHandle handle(job.state);
  // It also covers the background thread, if that has to read the caller's memory.
  const OrderedReads ordered(contents_of(job.checkpoint));
  const bool staged = take_snapshot(job.checkpoint, pool_, {});
  if (!staged) job.context = job_context();

  std::unique_lock lock(mutex_);
  if (!worker_.joinable()) worker_ = std::thread([this] { work(); });
  queue_.push_back(std::move(job));
  const std::uint64_t number = ++submitted_;
  changed_.notify_all();
  if (!staged) changed_.wait(lock, [&] { return completed_ >= number; });
  return handle;
}

void BackgroundSaver::drain() {
  {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&, last = submitted_] { return completed_ >= last; });
  }
  throw_unreported_failure();
}

void BackgroundSaver::throw_unreported_failure() {
  while (true) {
    std::unique_lock lock(mutex_);
    if (failed_.empty()) return;
    const std::shared_ptr<SaveHandle::State> state = std::move(failed_.front());
    failed_.pop_front();
    lock.unlock();
    const std::lock_guard state_lock(state->mutex);
    if (!std::exchange(state->reported, true)) std::rethrow_exception(state->failure);
  }
}

void BackgroundSaver::work() {
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return stopping_ || !queue_.empty(); });
    if (queue_.empty()) return;
    Job job = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    run(std::move(job));
    lock.lock();
    ++completed_;
    changed_.notify_all();
  }
}

void BackgroundSaver::run(Job job) {
  SaveReport report;
  std::exception_ptr failure;
  try {
    const JobScope scope(job.context);
    report = job.write(job.checkpoint);
    // A handle that returns promises a durable file, and a failed read-back leaves none.
    for (const Finding& finding : report.findings) {
      throw Error(ErrorKind::damaged,
                  "the output did not read back equal, and was not saved: " + finding.message,
                  report.path, finding.name);
    }
  } catch (...) {
    failure = std::current_exception();
  }
  // Before anyone is told, so that a save that follows at once finds the staging memory free.
  job.checkpoint = {};
  job.write = {};
  const std::scoped_lock lock(mutex_, job.state->mutex);
  if (failure) failed_.push_back(job.state);
  job.state->report = std::move(report);
  job.state->failure = std::move(failure);
  job.state->done = true;
  job.state->finished.notify_all();
}

}  // namespace ckpt

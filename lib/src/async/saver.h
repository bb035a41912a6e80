#pragma once

#include <unistd.h>

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include "async/snapshot_pool.h"
#include "ckpt/async.h"
#include "runtime/job.h"

namespace ckpt {

struct SaveHandle::State {
  pid_t process = ::getpid();
  std::mutex mutex;
  std::condition_variable finished;
  bool done = false;
  bool reported = false;  ///< Somebody has been told of the failure, or is waiting to be.
  SaveReport report;
  std::exception_ptr failure;
};

/// Snapshots checkpoints, and writes them on one background thread, in order. Each save already
/// uses every core and all the disk, so running two at once would only make both later.
class BackgroundSaver {
 public:
  using Write = std::function<SaveReport(const Checkpoint&)>;

  explicit BackgroundSaver(std::uint64_t budget) : pool_(budget) {}
  BackgroundSaver(const BackgroundSaver&) = delete;
  BackgroundSaver& operator=(const BackgroundSaver&) = delete;
  /// Finishes the pending saves.
  ~BackgroundSaver();

  SaveHandle submit(Checkpoint checkpoint, Write write, bool after_others = false);
  /// Like `submit`, whatever has become of the earlier saves.
  SaveHandle start(Checkpoint checkpoint, Write write);
  void throw_unreported_failure();
  void drain();
  void set_budget(std::uint64_t bytes) { pool_.set_budget(bytes); }

 private:
  struct Job {
    Checkpoint checkpoint;
    Write write;
    std::shared_ptr<SaveHandle::State> state;
    JobContext context = {};  ///< That of a caller who waits, and so can cancel the requests.
  };

  SaveHandle enqueue(Checkpoint checkpoint, Write write);
  void work();
  void run(Job job);

  SnapshotPool pool_;
  std::mutex submitting_;  // Makes the order of calls that of the queue.
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Job> queue_;
  std::uint64_t submitted_ = 0;
  std::uint64_t completed_ = 0;
  std::deque<std::shared_ptr<SaveHandle::State>> failed_;
  bool stopping_ = false;
  std::thread worker_;
};

/// This rank's share of a quarter of the memory that the job may use on this machine.
std::uint64_t default_budget();

/// The one behind `async_save`. It finishes its saves when the program exits.
BackgroundSaver& process_saver();

/// Exit handlers run newest first. Whatever pending saves need and has a handler of its own, as the
/// CUDA runtime does, calls this once it has started.
void finish_saves_at_exit();

/// So that a later change of the working folder does not move a pending save.
SaveOptions with_absolute_paths(SaveOptions options);

/// What is worth staging: nothing, on a rank that will not write.
Checkpoint to_snapshot(const Checkpoint& checkpoint, const SaveOptions& options);

}  // namespace ckpt

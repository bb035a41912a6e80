#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include "ckpt/ranks.h"

namespace ckpt {

/// This process's part in a job that an MPI launcher started. One rank leads: it commits, and has
/// the results. Every rank makes the same calls in the same order, and ends with `finish`, whatever
/// happened before. A call throws once another rank has failed or finished.
///
/// MPI is loaded here and not before. If the program has already initialised it, with at least
/// `MPI_THREAD_SERIALIZED`, it must not use it during these calls, and finalises it itself.
class MpiJob {
 public:
  /// Once `cancelled` is true, waiting for another rank throws.
  explicit MpiJob(std::int64_t leader = 0, const std::atomic<bool>* cancelled = nullptr);
  MpiJob(const MpiJob&) = delete;
  MpiJob& operator=(const MpiJob&) = delete;
  ~MpiJob();

  World world() const;
  bool leads() const;

  /// `merge_ranks`, where each rank has only its own. The leader gets the whole, which pulls data
  /// from the others as it is read, until `finish`. They serve it until then, and get nothing.
  std::optional<Checkpoint> gather(const Checkpoint& own, const Placement& placement,
                                   const Runtime& runtime = {});

  /// With the result, `save` and `verify` divide files and tensors among the ranks, which all have
  /// the same checkpoints on a shared file system. Bytes and findings are those of one process.
  Runtime sharing(Runtime runtime);

  /// Each rank saves to a path of its own, and none commits before all have written.
  SaveReport save_each(const Checkpoint& own, const std::string& path, const SaveOptions& options,
                       const Runtime& runtime = {});

  /// Passes an error on to the leader, whose present or next call throws it.
  void report(const Error& error);
  /// Returns the leader's `status`, on every rank.
  int finish(int status);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ckpt

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "ckpt/io.h"

// Saving from a training loop. Any thread may call these functions.
namespace ckpt {

/// The caller's own memory as a tensor's storage. It is not copied, and must stay valid for as long
/// as it is used: with `async_save`, until that returns.
SourcePtr host_memory(const void* data, std::uint64_t size);

/// Likewise, on whichever CUDA device holds it. Reading it waits for the work that has been queued
/// on `stream`, a `cudaStream_t`. `cudaStreamPerThread` means the stream of the thread that asks
/// for the save. Throws if this build has no CUDA, or the machine no such device or too old a
/// driver.
SourcePtr cuda_memory(const void* data, std::uint64_t size, void* stream = nullptr);

struct AsyncOptions : SaveOptions {
  /// A training loop saves to one path again and again.
  AsyncOptions() { force = true; }
  bool sync_other_task = false;  ///< Wait for the earlier saves first.
};

/// A save that may still be under way. Dropping the handle does not cancel it.
class SaveHandle {
 public:
  struct State;
  explicit SaveHandle(std::shared_ptr<State> state) : state_(std::move(state)) {}

  bool done() const;
  /// Returns once the output is durable, or throws why it is not.
  SaveReport wait() const;
  /// Those of its report; none until it is done. This neither waits nor throws its failure.
  std::vector<Warning> warnings() const;
  /// Whether somebody has waited for it, or a later call has thrown its failure.
  bool is_reported() const;

 private:
  std::shared_ptr<State> state_;
};

/// Copies the tensors into staging memory and returns; a background thread writes them. Saves land
/// in the order of the calls, and those still pending are finished when the program exits normally.
///
/// If the staging budget is full, this waits. A checkpoint that is larger than the whole budget is
/// written from the caller's memory before this returns. If an earlier save failed and nobody has
/// waited for it, its error is thrown here, and this save is not started.
SaveHandle async_save(const Checkpoint& checkpoint, const std::string& path,
                      const AsyncOptions& options = {});
/// The stream must stay valid, and otherwise unused, until the save is done.
SaveHandle async_save(const Checkpoint& checkpoint, Stream stream, const AsyncOptions& options);

/// Waits for all pending saves, and throws the oldest failure that nobody has waited for.
void wait_for_saves();

/// The most memory that staging may take. At first it is a quarter of the machine's, or of the
/// cgroup's limit if that is less, divided among the ranks on the machine.
void set_staging_budget(std::uint64_t bytes);

}  // namespace ckpt

#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>

#include "sources/zstd/waiting_pages.h"

namespace ckpt {

/// The zstd streams of one checkpoint, which are decompressed only as they are read.
///
/// A read that goes on where the last one ended is decoded straight into its buffer. What a read
/// skips waits in a temporary file for its own reader. A stream whose reads keep going back is
/// copied to a temporary file in full.
class ZstdChunks : public std::enable_shared_from_this<ZstdChunks> {
 public:
  /// Reading finds it damaged unless it holds just `size` bytes, and then names `path`.
  SourcePtr add(SourcePtr stream, std::uint64_t size, std::string path);

 private:
  class Lazy;
  class Turn;

  WaitingPages pages_;
  InflationSpool copies_;
  std::atomic<std::uint64_t> count_ = 0;
  std::mutex mutex_;
  std::condition_variable turn_ended_;
  std::uint64_t working_memory_ = 0;
};

}  // namespace ckpt

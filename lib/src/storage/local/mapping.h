#pragma once

#include <atomic>
#include <csignal>
#include <span>

#include "storage/file_place.h"

namespace ckpt {

/// A range of a file in memory, for the thread that made it. Looking at the page cache takes half
/// the time of copying out of it. If the file shrinks or the disk fails, the range turns to zeros
/// instead of killing the process, for which the first `expose` installs a handler of SIGBUS.
class Mapping {
 public:
  Mapping(FilePlace place, std::size_t size);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  /// Whether the byte at `offset` is in the page cache. True where the system does not tell.
  bool is_cached(std::size_t offset) const;
  /// Empty if the file cannot be mapped.
  std::span<const std::byte> expose();
  /// Throws unless all that was seen so far was the file's.
  void require_intact() const;

 private:
  static void handle_fault(int number, siginfo_t* info, void* context);

  FilePlace place_;
  std::size_t size_;
  std::span<std::byte> pages_;
  bool exposed_ = false;
  Mapping* outer_;  // The thread's mapping before this one.
  std::atomic<bool> faulted_ = false;
};

}  // namespace ckpt

#pragma once

#include <atomic>
#include <csignal>
#include <memory>
#include <optional>
#include <span>

#include "ckpt/tensor.h"
#include "io/descriptor.h"

namespace ckpt {

/// Where bytes lie in an open file.
struct FilePlace {
  std::shared_ptr<const Descriptor> file;
  std::uint64_t offset = 0;
};

/// A source that may be a plain range of a file, and so can be looked at without a copy.
class MappableSource : public Source {
 public:
  /// Unset if it is not.
  virtual std::optional<FilePlace> place_of(std::uint64_t offset) const = 0;
  /// Told of what was looked at in place of `read`.
  virtual void note_seen(std::uint64_t /*offset*/, std::span<const std::byte> /*data*/) const {}
};

std::optional<FilePlace> place_of(const Source& source, std::uint64_t offset);
void note_seen(const Source& source, std::uint64_t offset, std::span<const std::byte> data);

/// A range of a file in memory, for the thread that made it. Looking at the page cache takes half
/// the time of copying out of it. If the file shrinks or the disk fails, the range turns to zeros
/// instead of killing the process, for which the first mapping installs a handler of SIGBUS.
class Mapping {
 public:
  /// Null `data()` if the range is not in the cache, where reading is faster, or cannot be mapped.
  Mapping(FilePlace place, std::size_t size);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  const std::byte* data() const { return data_; }
  /// Throws unless all that was seen so far was the file's.
  void require_intact() const;

 private:
  static void handle_fault(int number, siginfo_t* info, void* context);

  FilePlace place_;
  std::size_t size_;
  std::span<std::byte> pages_;
  const std::byte* data_ = nullptr;
  Mapping* outer_;  // The thread's mapping before this one.
  std::atomic<bool> faulted_ = false;
};

}  // namespace ckpt

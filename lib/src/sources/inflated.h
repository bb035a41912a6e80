#pragma once

#include <cstdint>
#include <memory>
#include <mutex>

#include "ckpt/tensor.h"
#include "storage/local/descriptor.h"

namespace ckpt {

/// One temporary file for all the inflated members of an archive, made when it is first needed.
class InflationSpool {
 public:
  /// Returns where `size` bytes may be written in `file()`. No forked process gets the same place.
  std::uint64_t reserve(std::uint64_t size);
  const Descriptor& file() const { return file_; }

 private:
  std::mutex mutex_;
  Descriptor file_;
};

/// The `size` bytes of a raw deflate stream. Reading near the start inflates only that far; any
/// other read inflates it all into the spool, once.
SourcePtr inflated(SourcePtr stream, std::uint64_t size, std::shared_ptr<InflationSpool> spool);

}  // namespace ckpt

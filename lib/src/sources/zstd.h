#pragma once

#include <memory>
#include <mutex>

#include "ckpt/tensor.h"
#include "storage/local/descriptor.h"

namespace ckpt {

/// One temporary file for the contents of many zstd streams, made when it is first needed.
class ZstdSpool : public std::enable_shared_from_this<ZstdSpool> {
 public:
  /// Decompresses `stream` now. It is a "limit" error if that gives more than `most` bytes.
  SourcePtr add(const Source& stream, std::uint64_t most);

 private:
  class Stretch;

  std::mutex mutex_;
  Descriptor file_;
  std::uint64_t used_ = 0;
};

}  // namespace ckpt

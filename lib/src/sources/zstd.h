#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "ckpt/tensor.h"
#include "storage/local/descriptor.h"

struct ZSTD_DCtx_s;

namespace ckpt {

/// Decompresses one or more frames from front to back. The stream must outlive it.
class ZstdDecoder {
 public:
  explicit ZstdDecoder(const Source& stream);

  /// Fills `out`, unless the stream ends first. Returns the number of bytes.
  std::size_t read(std::span<std::byte> out);

  /// Whether every frame so far has had a checksum, which was then checked.
  bool is_checksummed() const { return is_checksummed_; }

  /// About the memory that a decoder of the stream's first frame takes, if that has `size` bytes.
  static std::uint64_t memory_for(const Source& stream, std::uint64_t size);

 private:
  void note_frame(std::string_view taken, bool is_over);

  const Source& stream_;
  std::unique_ptr<ZSTD_DCtx_s, std::size_t (*)(ZSTD_DCtx_s*)> context_;
  std::string input_;
  std::size_t input_used_ = 0;
  std::uint64_t fetched_ = 0;
  bool in_frame_ = true;
  std::string frame_start_;
  bool is_checksummed_ = true;
};

/// All of the stream's contents. It is a "limit" error if they are more than `most` bytes.
std::string zstd_contents(const Source& stream, std::uint64_t most);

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

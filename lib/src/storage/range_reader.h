#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "base/byte_range.h"
#include "runtime/workers.h"
#include "storage/local/mapping.h"

namespace ckpt {

/// What the memory bound leaves to the readers of one job. Each has a slot, for one thread at a
/// time.
class ReadBuffers {
 public:
  ReadBuffers(const Runtime& runtime, unsigned slots_per_worker);

  std::size_t block_size() const { return block_size_; }
  bool may_map() const { return may_map_; }
  /// Holds a block, and the padding of a direct read. No memory is taken before the first call.
  std::byte* buffer(unsigned slot);

 private:
  unsigned slots_;
  std::size_t block_size_;
  bool may_map_;
  std::once_flag made_;
  std::optional<Buffer> buffer_;  // One for all, so that small buffers too lie in large pages.
};

/// One pass over a few megabytes of a source, in the fastest way. Of a plain file range, what is
/// in the page cache is mapped, and what is not comes straight from the disk.
class RangeReader {
 public:
  RangeReader(const Source& source, std::uint64_t begin, std::size_t size, ReadBuffers& buffers,
              unsigned slot);

  /// The next `size` bytes, a block at most. They last until the next call.
  std::span<const std::byte> next(std::size_t size);
  /// Throws unless all that `next` gave was the source's.
  void finish() const;
  /// In place of `next` and `finish`: fills `out` with the whole range.
  void copy_to(std::span<std::byte> out);

 private:
  void start_direct(const FilePlace& place);
  void read_direct_block();

  const Source& source_;
  std::uint64_t position_;
  std::uint64_t end_;
  std::size_t block_size_;
  std::unique_ptr<std::byte[]> small_buffer_;
  std::byte* buffer_;
  std::span<const std::byte> ahead_;  // From `position_` on, in the mapping or the buffer.
  std::optional<Mapping> mapping_;
  Descriptor direct_file_;
  std::uint64_t source_in_file_ = 0;
};

/// Maps a range for `look`, if it is a plain range of a file in the page cache. Throws afterwards
/// unless all that was seen was the source's. It does not count towards the source's CRC.
bool look_in_cache(const Source& source, ByteRange range,
                   const std::function<void(const std::byte*)>& look);

}  // namespace ckpt

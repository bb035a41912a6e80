#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "io/mapping.h"
#include "io/workers.h"

namespace ckpt {

/// One pass over a few megabytes of a source, in the fastest way. Of a plain file range, what is
/// in the page cache is mapped, and what is not comes straight from the disk.
class RangeReader {
 public:
  /// What the memory bound leaves to each reader.
  struct Allowance {
    Allowance(const Runtime& runtime, unsigned readers_per_worker);
    std::size_t block_size;
    bool maps;
  };

  /// `room` can hold any one part.
  RangeReader(const Source& source, std::uint64_t begin, std::size_t size, std::byte* room,
              Allowance allowance);

  /// The next `size` bytes, until the next call.
  std::span<const std::byte> next(std::size_t size);
  /// Throws unless all that `next` gave was the source's.
  void finish() const;

 private:
  void start_direct(const FilePlace& place);
  void read_direct_block();

  const Source& source_;
  std::uint64_t position_;
  std::uint64_t end_;
  std::byte* room_;
  std::size_t block_size_;
  std::span<const std::byte> ahead_;  // From `position_` on, in the mapping or the block.
  std::optional<Mapping> mapping_;
  Descriptor direct_file_;
  std::uint64_t source_in_file_ = 0;
  std::optional<Buffer> block_;
};

}  // namespace ckpt

#pragma once

#include <array>
#include <cstddef>

#include "base/byte_range.h"

namespace ckpt {

/// Guesses from the last requests for an object how much the next one should take along.
class ReadHistory {
 public:
  explicit ReadHistory(std::uint64_t object_size) : object_size_(object_size) {}

  void note(ByteRange fetched);
  /// A range around `needed` and inside `gap`. It exceeds `most` only if `needed` does.
  ByteRange widen(ByteRange needed, ByteRange gap, std::uint64_t most);

 private:
  ByteRange widen_after_jump(ByteRange needed);

  std::uint64_t object_size_;
  std::array<ByteRange, 8> trails_ = {};  // The last request of each run that may go on.
  std::size_t noted_ = 0;
  std::size_t jumps_ = 0;
};

}  // namespace ckpt

#pragma once

#include <cstdint>

namespace ckpt {

/// Half-open.
struct ByteRange {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;

  std::uint64_t size() const { return end - begin; }
};

}  // namespace ckpt

#pragma once

#include <bit>
#include <string>

#include "base/bytes.h"
#include "base/crc32c.h"

namespace ckpt::test {

/// A TensorFlow index with the CRC of its first block put right, so that a changed entry gets as
/// far as its parser. The block must end 128 to 16,383 bytes in.
inline std::string resealed_index(std::string index) {
  constexpr std::size_t kFooter = 48;
  if (index.size() < kFooter) return index;
  const char* footer = &index[index.size() - kFooter];
  const std::size_t end =
      (load<std::uint8_t>(footer) & 0x7FU) | std::size_t{load<std::uint8_t>(footer + 1)} << 7;
  if (end < 4 || end > index.size()) return index;
  const std::uint32_t crc = crc32c_of(bytes_of(index).first(end - 4));
  store(&index[end - 4], std::rotr(crc, 15) + 0xa282ead8);
  return index;
}

}  // namespace ckpt::test

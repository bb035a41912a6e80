#include "base/crc32.h"

#include <isa-l/crc.h>
#include <zlib.h>

namespace ckpt {

std::uint32_t crc32_of(std::span<const std::byte> data) {
  return crc32_gzip_refl(0, reinterpret_cast<const unsigned char*>(data.data()), data.size());
}

std::uint32_t crc32_joined(std::uint32_t first, std::uint32_t second, std::uint64_t second_size) {
  if (first == 0) return second;  // Shifting zero along gives zero.
  return static_cast<std::uint32_t>(
      crc32_combine(first, second, static_cast<z_off_t>(second_size)));
}

}  // namespace ckpt

#include "base/crc32c.h"

#include <isa-l/crc.h>

#include <algorithm>
#include <array>

namespace ckpt {
namespace {

// A CRC is a polynomial whose highest bit stands for x^0. No library of ours joins this kind.
constexpr std::uint32_t crc32c_product(std::uint32_t a, std::uint32_t b) {
  constexpr std::uint32_t kPolynomial = 0x82f63b78;
  std::uint32_t product = 0;
  for (; a != 0; a <<= 1) {
    if (a >> 31 != 0) product ^= b;
    b = (b >> 1) ^ ((b & 1) * kPolynomial);
  }
  return product;
}

// Multiplying by entry `i` moves a CRC along by 2^i bytes.
constexpr std::array<std::uint32_t, 64> kCrc32cShifts = [] {
  std::array<std::uint32_t, 64> shifts{std::uint32_t{1} << (31 - 8)};
  for (std::size_t i = 1; i < shifts.size(); ++i)
    shifts[i] = crc32c_product(shifts[i - 1], shifts[i - 1]);
  return shifts;
}();

}  // namespace

std::uint32_t crc32c_of(std::span<const std::byte> data) {
  constexpr std::size_t kLongest = std::size_t{1} << 30;  // ISA-L takes the size as an int.
  std::uint32_t state = ~0U;
  for (std::size_t at = 0; at < data.size(); at += kLongest) {
    auto* start = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(data.data() + at));
    state = crc32_iscsi(start, static_cast<int>(std::min(kLongest, data.size() - at)), state);
  }
  return ~state;
}

std::uint32_t crc32c_joined(std::uint32_t first, std::uint32_t second, std::uint64_t second_size) {
  for (std::size_t bit = 0; second_size != 0; second_size >>= 1, ++bit) {
    if ((second_size & 1) != 0) first = crc32c_product(first, kCrc32cShifts[bit]);
  }
  return first ^ second;
}

}  // namespace ckpt

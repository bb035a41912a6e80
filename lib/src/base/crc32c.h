#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace ckpt {

/// The CRC with Castagnoli's polynomial, which is not zip's.
std::uint32_t crc32c_of(std::span<const std::byte> data);

/// The CRC-32C of two stretches of data, one after the other.
std::uint32_t crc32c_joined(std::uint32_t first, std::uint32_t second, std::uint64_t second_size);

}  // namespace ckpt

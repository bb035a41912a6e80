#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace ckpt {

/// The CRC-32 that zip uses.
std::uint32_t crc32_of(std::span<const std::byte> data);

/// The CRC-32 of two stretches of data, one after the other.
std::uint32_t crc32_joined(std::uint32_t first, std::uint32_t second, std::uint64_t second_size);

}  // namespace ckpt

#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>

namespace ckpt {

static_assert(std::endian::native == std::endian::little, "only little-endian hosts are supported");

/// Reads a little-endian number at any alignment.
template <class T>
T load(const void* from) {
  T number;
  std::memcpy(&number, from, sizeof number);
  return number;
}

template <class T>
void store(void* to, T number) {
  std::memcpy(to, &number, sizeof number);
}

template <class T>
void append_number(std::string& out, T number) {
  out.append(reinterpret_cast<const char*>(&number), sizeof number);
}

inline std::span<std::byte> writable_bytes(std::string& text) {
  return {reinterpret_cast<std::byte*>(text.data()), text.size()};
}

inline std::span<const std::byte> bytes_of(std::string_view text) {
  return {reinterpret_cast<const std::byte*>(text.data()), text.size()};
}

constexpr std::uint64_t divide_up(std::uint64_t number, std::uint64_t unit) {
  return number / unit + (number % unit != 0 ? 1 : 0);
}

constexpr std::uint64_t round_up(std::uint64_t number, std::uint64_t unit) {
  return divide_up(number, unit) * unit;
}

}  // namespace ckpt

#pragma once

#include <optional>
#include <string>
#include <string_view>

// Integers of any size are kept as pickle keeps them: little-endian two's complement bytes.
namespace ckpt {

/// Without the bytes that only repeat the sign.
std::string_view shortest_big_integer(std::string_view bytes);

std::string big_integer_to_decimal(std::string_view bytes);
std::optional<std::string> big_integer_from_decimal(std::string_view text);

}  // namespace ckpt

#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "ckpt/tensor.h"

namespace ckpt {

/// `text` with control characters and bytes that are not UTF-8 written as escapes.
std::string printable(std::string_view text);

/// `text` as a JSON string. A byte that is not UTF-8 becomes U+FFFD.
std::string json_string(std::string_view text);

/// The shortest JSON number that reads back as `number`, or "nan", "inf" or "-inf" in quotes.
std::string json_number(double number);

/// "[3, 4]"
std::string format_shape(const Shape& shape);

/// "48 B", "2.5 GiB"
std::string format_size(std::uint64_t bytes);

}  // namespace ckpt

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/text.h"

namespace ckpt {

/// Python strings may hold lone surrogates, which pickle encodes like any other code point.
enum class Surrogates { refuse, allow };

bool is_utf8(std::string_view text, Surrogates surrogates = Surrogates::refuse);
void append_utf8(std::string& out, char32_t code_point);
std::string latin1_to_utf8(std::string_view bytes);
/// Unset if the text has a code point above 255.
std::optional<std::string> utf8_to_latin1(std::string_view text);

/// A name for a message: printable, in quotes, and cut short if very long.
std::string quote(std::string_view name);
/// "'a', 'b', 'c' and 4 more"
std::string quote_some(const std::vector<std::string>& names, std::size_t most = 3);
/// "1 tensor", "2 tensors"
std::string count_of(std::uint64_t count, std::string_view noun);

std::string join(const std::vector<std::string>& parts, std::string_view separator);
std::vector<std::string_view> split(std::string_view text, char separator);
std::string_view trim(std::string_view text);
/// `text` without `suffix`, if it ends with it.
std::string without_suffix(std::string_view text, std::string_view suffix);
std::string lowercase(std::string_view text);
std::string to_hex(std::string_view bytes);
std::optional<std::string> from_hex(std::string_view hex);
/// Unset unless all of `text` is a decimal integer that fits.
std::optional<std::int64_t> parse_integer(std::string_view text);

}  // namespace ckpt

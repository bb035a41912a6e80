#pragma once

#include <cstddef>
#include <optional>
#include <span>

// Protocol 2 has no opcode for bytes, so it stores them as UTF-8 text with one code point for each.
namespace ckpt {

/// Both conversions may write this far past the end of their result.
constexpr std::size_t kLatin1Slack = 16;

std::size_t latin1_encoded_size(std::span<const std::byte> bytes);
/// Returns the size of the text.
std::size_t latin1_encode(std::span<const std::byte> bytes, std::byte* out);

/// Counts the code points that end in `text`, which may be cut anywhere.
std::size_t latin1_decoded_size(std::span<const std::byte> text);
/// Decodes the code points that end in `text`. `text[-1]` must be readable, and hold the byte
/// before it or else zero. Unset if the text is not UTF-8 of code points below 256.
std::optional<std::size_t> latin1_decode(std::span<const std::byte> text, std::byte* out);

}  // namespace ckpt

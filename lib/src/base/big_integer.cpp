#include "base/big_integer.h"

#include <algorithm>

#include "base/error.h"

namespace ckpt {
namespace {

// The conversions take quadratic time. Python draws its own line at 4300 digits.
constexpr std::size_t kMostBytes = 2048;
constexpr std::size_t kMostDigits = 4900;

bool has_top_bit(char byte) {
  return (byte & 0x80) != 0;
}

void negate(std::string& bytes) {
  unsigned carry = 1;
  for (char& byte : bytes) {
    carry += static_cast<unsigned char>(~byte);
    byte = static_cast<char>(carry);
    carry >>= 8;
  }
}

[[noreturn]] void fail_too_long() {
  fail(ErrorKind::limit, "an integer has more than {} digits", kMostDigits);
}

}  // namespace

std::string_view shortest_big_integer(std::string_view bytes) {
  while (bytes.size() > 1 &&
         bytes.back() == (has_top_bit(bytes[bytes.size() - 2]) ? '\xFF' : '\0')) {
    bytes.remove_suffix(1);
  }
  if (bytes.size() > kMostBytes) fail_too_long();
  return bytes;
}

std::string big_integer_to_decimal(std::string_view bytes) {
  std::string magnitude(bytes);
  const bool negative = !bytes.empty() && has_top_bit(bytes.back());
  if (negative) negate(magnitude);
  std::string digits;
  do {
    unsigned remainder = 0;
    for (std::size_t i = magnitude.size(); i-- > 0;) {
      remainder = remainder << 8 | static_cast<unsigned char>(magnitude[i]);
      magnitude[i] = static_cast<char>(remainder / 10);
      remainder %= 10;
    }
    digits += static_cast<char>('0' + remainder);
    while (!magnitude.empty() && magnitude.back() == 0) magnitude.pop_back();
  } while (!magnitude.empty());
  if (negative) digits += '-';
  std::reverse(digits.begin(), digits.end());
  return digits;
}

std::optional<std::string> big_integer_from_decimal(std::string_view text) {
  const bool negative = text.starts_with('-');
  if (negative || text.starts_with('+')) text.remove_prefix(1);
  if (text.empty() || text.find_first_not_of("0123456789") != std::string_view::npos) {
    return std::nullopt;
  }
  if (text.size() > kMostDigits) fail_too_long();
  std::string bytes;
  for (const char digit : text) {
    auto carry = static_cast<unsigned>(digit - '0');
    for (char& byte : bytes) {
      carry += static_cast<unsigned char>(byte) * 10U;
      byte = static_cast<char>(carry);
      carry >>= 8;
    }
    if (carry != 0) bytes += static_cast<char>(carry);
  }
  bytes += '\0';
  if (negative) negate(bytes);
  return bytes;
}

}  // namespace ckpt

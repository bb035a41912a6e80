#include "storage/remote/s3/object_keys.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"

namespace ckpt::s3 {

std::string flaw_of_key(std::string_view key) {
  constexpr std::size_t kLongest = 1024;
  if (key.empty()) return "the bucket's name must be followed by a key";
  if (key.size() > kLongest)
    return fmt::format("the key has {} bytes, and S3 allows {}", key.size(), kLongest);
  return is_utf8(key) ? "" : "the key is not valid UTF-8";
}

bool fits_in_xml(std::string_view text) {
  const auto is_barred = [](unsigned char c) {
    return c < ' ' && c != '\t' && c != '\n' && c != '\r';
  };
  return std::ranges::none_of(text, is_barred) && text.find("\uFFFE") == std::string_view::npos &&
         text.find("\uFFFF") == std::string_view::npos;
}

std::string xml_escaped(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    if (std::string_view("&<>\t\n\r").find(letter) != std::string_view::npos) {
      escaped += fmt::format("&#{};", static_cast<int>(letter));
    } else {
      escaped += letter;
    }
  }
  return escaped;
}

}  // namespace ckpt::s3

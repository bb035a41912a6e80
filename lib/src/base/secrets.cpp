#include <algorithm>

#include "base/text.h"
#include "ckpt/files.h"

namespace ckpt {
namespace {

bool is_scheme_character(char each) {
  return (each >= 'a' && each <= 'z') || (each >= 'A' && each <= 'Z') ||
         (each >= '0' && each <= '9') || each == '+';
}

// Otherwise what looks like a port is the start of a password with a bare `/`, `?` or `#`.
bool has_sound_port(std::string_view host) {
  const std::size_t colon = host.rfind(':');
  if (colon == std::string_view::npos || host.ends_with(']')) return true;
  return host.find_first_not_of("0123456789", colon + 1) == std::string_view::npos;
}

// `rest` follows the scheme and its slashes.
std::string public_part(std::string_view rest, bool has_queries) {
  const std::size_t host_end = std::min(rest.find_first_of("/?#"), rest.size());
  const std::size_t host_start = rest.substr(0, host_end).rfind('@') + 1;
  if (!has_sound_port(rest.substr(host_start, host_end - host_start)) &&
      rest.find('@', host_end) != std::string_view::npos)
    return "...";
  rest.remove_prefix(host_start);
  if (has_queries) rest = rest.substr(0, rest.find_first_of("?#"));
  // A second URL, as from a shell variable that holds a list.
  const std::size_t second = rest.find("://");
  if (rest.find_first_of("@?", second) != std::string_view::npos)
    return std::string(rest.substr(0, second)) + "://...";
  return std::string(rest);
}

}  // namespace

std::string without_secrets(std::string_view text) {
  for (std::size_t colon = text.find(":/"); colon != std::string_view::npos;
       colon = text.find(":/", colon + 1)) {
    std::size_t start = colon;
    while (start > 0 && is_scheme_character(text[start - 1])) --start;
    const std::string scheme = lowercase(text.substr(start, colon - start));
    if (scheme == "file") break;
    // Python's pathlib leaves one slash.
    const bool is_url = text.substr(colon).starts_with("://");
    if (!is_url && scheme != "http" && scheme != "https") continue;
    const std::size_t rest = std::min(text.find_first_not_of('/', colon + 1), text.size());
    return std::string(text.substr(0, rest)) +
           public_part(text.substr(rest), scheme != "s3" && scheme != "hf");
  }
  return std::string(text);
}

}  // namespace ckpt

#pragma once

#include <algorithm>
#include <string>
#include <string_view>

// For code that knows layers and classes by their names.
namespace ckpt {

/// `words` has a space between its words.
template <class Test>
bool any_word(std::string_view words, Test&& test) {
  for (std::size_t at = 0; at < words.size();) {
    const std::size_t end = std::min(words.find(' ', at), words.size());
    if (test(words.substr(at, end - at))) return true;
    at = end + 1;
  }
  return false;
}

inline bool is_among(std::string_view wanted, std::string_view words) {
  return any_word(words, [&](std::string_view word) { return word == wanted; });
}

/// Whether `path` is `end`, or ends with a dot and that.
inline bool ends_with_path(std::string_view path, std::string_view end) {
  return path.ends_with(end) &&
         (path.size() == end.size() || path[path.size() - end.size() - 1] == '.');
}

inline bool ends_with_any_path(std::string_view path, std::string_view ends) {
  return any_word(ends, [&](std::string_view end) { return ends_with_path(path, end); });
}

/// The part of a name up to its last dot, with the dot.
inline std::string module_of(std::string_view name) {
  return std::string(name.substr(0, name.rfind('.') + 1));
}

}  // namespace ckpt

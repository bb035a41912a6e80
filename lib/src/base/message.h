#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "ckpt/error.h"

namespace ckpt {

/// What the lines of a list start with.
constexpr std::string_view kBullet = "- ";

/// The text of an error, warning or hint while it is put together.
class Message {
 public:
  Message() = default;
  Message(std::string text) : lines_{{{std::move(text)}, {}, {}}} {}
  Message(std::string_view text) : Message(std::string(text)) {}
  Message(const char* text) : Message(std::string(text)) {}
  Message(Setting setting) : lines_{{{"", ""}, {std::move(setting)}, {}}} {}
  Message(Option option) : Message(Setting(option)) {}
  explicit Message(Wording lines) : lines_(std::move(lines)) {}
  /// From the two members that a public struct has for it.
  Message(const std::string& text, const Wording& wording)
      : Message(wording.empty() ? Message(text) : Message(wording)) {}

  /// Goes on with the last line. The remedies of both come at its end.
  Message& operator+=(const Message& more);
  Message& operator+=(Remedy remedy);
  void add_line(const Message& line);
  void add_item(const Message& item) { add_line(Message(kBullet) += item); }

  const Wording& lines() const { return lines_; }
  std::string text() const { return spell(lines_); }
  /// For a reader who is in no position to follow them.
  std::string text_without_remedies() const;
  /// Empty unless it names an option, since `text` is then the same for every front end.
  Wording wording() const;

 private:
  Wording lines_;
};

/// "use SETTING EFFECT"
inline Remedy use(std::vector<Setting> any_of, std::string effect = {}) {
  return {"use", std::move(any_of), std::move(effect)};
}

/// "SETTING EFFECT", as in "force replaces it".
inline Remedy with(std::vector<Setting> any_of, std::string effect) {
  return {"", std::move(any_of), std::move(effect)};
}

inline Remedy advice(std::string action) {
  return {std::move(action), {}, {}};
}

namespace message_detail {

template <class T, class Plain = std::remove_cvref_t<T>>
constexpr bool kIsData = std::is_same_v<Plain, Option> || std::is_same_v<Plain, Setting> ||
                         std::is_same_v<Plain, Message> || std::is_same_v<Plain, Remedy>;

// Data is formatted as a NUL, which no path holds and `quote` escapes, and put in afterwards.
template <class T>
decltype(auto) formatted_as(T&& argument) {
  if constexpr (kIsData<T>) {
    return '\0';
  } else {
    return std::forward<T>(argument);
  }
}

template <class T>
void put_in(Message& message, std::string_view& rest, const T& argument) {
  if constexpr (std::is_same_v<T, Remedy>) {
    message += argument;
  } else if constexpr (kIsData<T>) {
    const std::string_view before = rest.substr(0, rest.find('\0'));
    rest.remove_prefix(std::min(before.size() + 1, rest.size()));
    message += before;
    message += Message(argument);
  }
}

}  // namespace message_detail

template <class... Args>
using MessageFormat =
    fmt::format_string<std::conditional_t<message_detail::kIsData<Args>, char, Args>...>;

/// Like `fmt::format`. An argument may also be an `Option`, a `Setting` or a `Message`. Remedies
/// are the last arguments, and have no braces.
template <class... Args>
Message say(MessageFormat<Args...> format, Args&&... args) {
  std::string text = fmt::format(format, message_detail::formatted_as(std::forward<Args>(args))...);
  if constexpr ((message_detail::kIsData<Args> || ...)) {
    Message message;
    std::string_view rest = text;
    // Formatting has only read them.
    (message_detail::put_in(message, rest, args), ...);  // NOLINT(bugprone-use-after-move)
    return message += rest;
  } else {
    return text;
  }
}

Warning make_warning(std::string kind, std::string name, const Message& message);

}  // namespace ckpt

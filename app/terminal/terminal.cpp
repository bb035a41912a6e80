#include "terminal/terminal.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <clocale>
#include <cstdlib>
#include <cwchar>
#include <vector>

namespace ckpt::app {
namespace {

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

struct Character {
  std::string_view bytes;
  std::size_t width;
};

// Names are UTF-8 whatever the user's locale is, so widths come from a locale of our own.
template <class Visit>
void for_each_character(std::string_view text, Visit&& visit) {
  static const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const locale_t previous = uselocale(utf8);
  while (!text.empty()) {
    std::mbstate_t state{};
    wchar_t wide = 0;
    const std::size_t length = std::mbrtowc(&wide, text.data(), text.size(), &state);
    const bool valid = length >= 1 && length <= text.size();
    const int width = valid ? wcwidth(wide) : 1;
    const Character character{text.substr(0, valid ? length : 1),
                              width < 0 ? 1 : static_cast<std::size_t>(width)};
    visit(character);
    text.remove_prefix(character.bytes.size());
  }
  uselocale(previous);
}

}  // namespace

Terminal::Terminal(std::FILE* stream)
    : stream_(stream),
      interactive_(isatty(fileno(stream)) != 0),
      coloured_(interactive_ && environment("NO_COLOR").empty() && environment("TERM") != "dumb") {}

std::optional<std::size_t> Terminal::width() const {
  winsize size{};
  if (interactive_ && ioctl(fileno(stream_), TIOCGWINSZ, &size) == 0 && size.ws_col > 0)
    return size.ws_col;
  const long columns = std::strtol(std::string(environment("COLUMNS")).c_str(), nullptr, 10);
  if (columns > 0) return static_cast<std::size_t>(columns);
  return interactive_ ? std::optional<std::size_t>(80) : std::nullopt;
}

std::string Terminal::styled(std::string_view text, Style style) const {
  if (!coloured_ || style == Style::plain || text.empty()) return std::string(text);
  constexpr const char* kCodes[] = {"0", "1", "2", "1;31", "1;32", "1;33"};
  return fmt::format("\x1b[{}m{}\x1b[0m", kCodes[static_cast<int>(style)], text);
}

void Terminal::write(std::string_view text) const {
  if (silent_ || text.empty()) return;
  // A failure stays on the stream, where `main` finds it.
  static_cast<void>(std::fwrite(text.data(), 1, text.size(), stream_));
}

void Terminal::line(std::string_view text) const {
  write(std::string(text) + '\n');
}

void Terminal::wrapped(std::string_view text, std::string_view later_indent) const {
  for (const std::string& each : wrap(text, width().value_or(SIZE_MAX), later_indent)) line(each);
}

std::vector<std::string> wrap(std::string_view text, std::size_t width,
                              std::string_view later_indent) {
  std::vector<std::string> lines(1);
  std::size_t used = 0;
  while (!text.empty()) {
    const std::string_view word = text.substr(0, text.find(' ', text.find_first_not_of(' ')));
    text.remove_prefix(word.size());
    used += display_width(word);
    if (!lines.back().empty() && used > width) {
      lines.emplace_back(later_indent)
          .append(word.substr(std::min(word.find_first_not_of(' '), word.size())));
      used = display_width(lines.back());
    } else {
      lines.back() += word;
    }
  }
  return lines;
}

std::size_t display_width(std::string_view text) {
  if (std::all_of(text.begin(), text.end(), [](char c) { return (c & 0x80) == 0; }))
    return text.size();
  std::size_t width = 0;
  for_each_character(text, [&](const Character& character) { width += character.width; });
  return width;
}

std::string shortened(std::string_view text, std::size_t width) {
  const std::size_t total = display_width(text);
  if (total <= width) return std::string(text);
  if (width == 0) return {};
  std::string head;
  std::string tail;
  std::size_t used = 1;
  std::size_t passed = 0;
  for_each_character(text, [&](const Character& next) {
    if (used == passed + 1 && used + next.width <= (width + 1) / 2) {
      head += next.bytes;
      used += next.width;
    } else if (used + total - passed <= width) {
      tail += next.bytes;
    }
    passed += next.width;
  });
  return head + "…" + tail;
}

std::string with_commas(std::uint64_t number) {
  std::string text = std::to_string(number);
  for (std::size_t end = text.size(); end > 3; end -= 3) text.insert(end - 3, ",");
  return text;
}

std::string counted(std::uint64_t number, std::string_view noun) {
  return fmt::format("{} {}{}", with_commas(number), noun, number == 1 ? "" : "s");
}

}  // namespace ckpt::app

#include "codecs/pickle_text.h"

#include <charconv>

#include "base/error.h"
#include "base/text.h"

namespace ckpt {
namespace {

// Consumes from `fewest` to `most` digits.
unsigned take_digits(std::string_view& text, std::size_t fewest, std::size_t most, int base) {
  const std::string_view window = text.substr(0, most);
  unsigned number = 0;
  const auto count = static_cast<std::size_t>(
      std::from_chars(window.data(), window.data() + window.size(), number, base).ptr -
      window.data());
  if (count < fewest) fail_damaged("a string has a malformed escape");
  text.remove_prefix(count);
  return number;
}

char take_char(std::string_view& text) {
  const char c = text.front();
  text.remove_prefix(1);
  return c;
}

}  // namespace

std::string unescape_string_literal(std::string_view literal) {
  if (literal.size() < 2 || literal.front() != literal.back() ||
      (literal.front() != '\'' && literal.front() != '"')) {
    fail_damaged("a string is not in quotes");
  }
  constexpr std::string_view kLetters = "abfnrtv\\'\"";
  constexpr std::string_view kMeanings = "\a\b\f\n\r\t\v\\'\"";
  std::string_view rest = literal.substr(1, literal.size() - 2);
  std::string bytes;
  while (!rest.empty()) {
    const char c = take_char(rest);
    if (c != '\\' || rest.empty()) {
      bytes += c;
    } else if (rest.front() >= '0' && rest.front() <= '7') {
      bytes += static_cast<char>(take_digits(rest, 1, 3, 8));
    } else if (rest.front() == 'x') {
      rest.remove_prefix(1);
      bytes += static_cast<char>(take_digits(rest, 2, 2, 16));
    } else {
      const bool known = kLetters.find(rest.front()) != std::string_view::npos;
      bytes += known ? kMeanings[kLetters.find(take_char(rest))] : c;
    }
  }
  return bytes;
}

std::string unescape_raw_unicode(std::string_view text) {
  std::string utf8;
  while (!text.empty()) {
    char32_t code_point = static_cast<unsigned char>(take_char(text));
    if (code_point == '\\' && (text.starts_with('u') || text.starts_with('U'))) {
      const std::size_t digits = take_char(text) == 'u' ? 4 : 8;
      code_point = take_digits(text, digits, digits, 16);
      if (code_point > 0x10FFFF) fail_damaged("a string has a malformed escape");
    }
    append_utf8(utf8, code_point);
  }
  return utf8;
}

// Python translates these only in old protocols, and we may write them in a new one.
void modernize_global(std::string& module, std::string& name) {
  if (module == "__builtin__" || module == "exceptions") {
    module = "builtins";
    if (name == "unicode") name = "str";
    if (name == "long") name = "int";
    if (name == "xrange") name = "range";
  } else if (module == "copy_reg") {
    module = "copyreg";
  }
}

double parse_python_float(std::string_view text) {
  text = trim(text);
  double number = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), number);
  if (result.ec != std::errc() || result.ptr != text.data() + text.size()) {
    fail_damaged("{} is not a float", quote(text));
  }
  return number;
}

}  // namespace ckpt

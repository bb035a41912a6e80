#include "storage/remote/s3/ini_file.h"

#include "base/error.h"
#include "base/text.h"

namespace ckpt::s3 {
namespace {

std::vector<std::string_view> lines_in(std::string_view text) {
  std::vector<std::string_view> lines;
  for (std::string_view run : split(text, '\n')) {
    if (run.ends_with('\r')) run.remove_suffix(1);
    for (const std::string_view line : split(run, '\r')) lines.push_back(line);
  }
  return lines;
}

std::string_view without_comment(std::string_view value) {
  for (const std::string_view start : {" #", " ;", "\t#", "\t;"})
    value = value.substr(0, value.find(start));
  return value;
}

// Of `[profile "my name"]` too.
std::string section_name(std::string_view header) {
  const auto words = shell_words(header);
  return words ? join(*words, " ") : std::string(header);
}

}  // namespace

IniFile parse_ini(std::string_view text) {
  IniFile file;
  IniSection* section = nullptr;
  std::string outer;  // The last name that was not indented under another.
  std::size_t outer_indent = 0;
  std::size_t number = 0;
  for (const std::string_view whole_line : lines_in(text)) {
    ++number;
    const std::string_view line = trim(whole_line);
    if (line.empty() || line.front() == '#' || line.front() == ';') continue;
    const std::size_t indent = whole_line.find_first_not_of(" \t");
    if (line.front() == '[') {
      const std::size_t end = line.find(']');
      if (end == std::string_view::npos) fail_usage("line {}: the ']' is missing", number);
      section = &file[section_name(line.substr(1, end - 1))];
      outer.clear();
      continue;
    }
    if (section == nullptr) fail_usage("line {}: expected a section, such as [default]", number);

    const bool is_nested = !outer.empty() && indent > outer_indent;
    if (is_nested && !(*section)[outer].empty()) {
      (*section)[outer].append("\n").append(line);
      continue;
    }
    const std::size_t sign = line.find_first_of("=:");
    if (sign == std::string_view::npos || sign == 0)
      fail_usage("line {}: expected NAME = VALUE", number);
    const std::string name = lowercase(trim(line.substr(0, sign)));
    std::string_view value = line.substr(sign + 1);
    if (name != "credential_process") value = without_comment(value);
    (*section)[is_nested ? fmt::format("{}.{}", outer, name) : name] = trim(value);
    if (!is_nested) {
      outer = name;
      outer_indent = indent;
    }
  }
  return file;
}

std::optional<std::vector<std::string>> shell_words(std::string_view text) {
  std::vector<std::string> words;
  bool in_word = false;
  char open_quote = '\0';
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (open_quote == '\0' && (letter == ' ' || letter == '\t' || letter == '\n')) {
      in_word = false;
      continue;
    }
    if (!in_word) words.emplace_back();
    in_word = true;
    const char next = at + 1 < text.size() ? text[at + 1] : '\0';
    const bool may_escape =
        open_quote == '\0' || (open_quote == '"' && (next == '"' || next == '\\'));
    if (letter == '\\' && next != '\0' && may_escape) {
      words.back() += text[++at];
    } else if (open_quote == '\0' && (letter == '"' || letter == '\'')) {
      open_quote = letter;
    } else if (letter == open_quote) {
      open_quote = '\0';
    } else {
      words.back() += letter;
    }
  }
  if (open_quote != '\0') return std::nullopt;
  return words;
}

}  // namespace ckpt::s3

#include "cli/argument_values.h"

#include <fmt/format.h>

#include <cctype>
#include <charconv>
#include <cmath>
#include <type_traits>

#include "ckpt/text.h"

namespace ckpt::app {
namespace {

template <class Number>
Number parse_whole(std::string_view flag, std::string_view text) {
  Number number = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), number);
  if (result.ec != std::errc() || result.ptr != text.data() + text.size()) {
    fail_usage(fmt::format("{} '{}' is not a whole number{}", flag, printable(text),
                           std::is_signed_v<Number> ? "" : " from 0 up"));
  }
  return number;
}

}  // namespace

void fail_usage(const std::string& message) {
  throw Error(ErrorKind::usage, message);
}

std::uint64_t parse_size(std::string_view flag, std::string_view text) {
  double amount = 0;
  const char* end =
      std::from_chars(text.data(), text.data() + text.size(), amount, std::chars_format::fixed).ptr;
  std::string unit;
  for (const char c : text.substr(static_cast<std::size_t>(end - text.data()))) {
    if (c != ' ') unit += static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  }
  if (unit.ends_with('B')) unit.pop_back();
  const bool binary = unit.size() == 2 && unit[1] == 'I';
  const std::size_t power = unit.empty() ? 0 : std::string_view("KMGT").find(unit[0]) + 1;
  const double bytes = std::round(amount * std::pow(binary ? 1024 : 1000, power));
  if ((!unit.empty() && (power == 0 || unit.size() > (binary ? 2 : 1))) ||
      !(bytes >= 1 && bytes < 1e18)) {
    fail_usage(fmt::format("{} '{}' is not a size; write one like 5GB, 500MB or 2GiB", flag,
                           printable(text)));
  }
  return static_cast<std::uint64_t>(bytes);
}

std::uint64_t parse_count(std::string_view flag, std::string_view text) {
  return parse_whole<std::uint64_t>(flag, text);
}

std::int64_t parse_signed(std::string_view flag, std::string_view text) {
  return parse_whole<std::int64_t>(flag, text);
}

Split parse_split(std::string_view text) {
  const std::size_t equals = text.rfind('=');
  if (equals == std::string_view::npos || equals == 0)
    fail_usage(fmt::format("--split '{}' is not of the form GLOB=AXIS", printable(text)));
  return {std::string(text.substr(0, equals)),
          parse_signed("--split: the axis", text.substr(equals + 1))};
}

CastRule parse_cast(std::string_view text) {
  const std::size_t equals = text.rfind('=');
  if (equals == std::string_view::npos) return {parse_dtype(text)};
  if (equals == 0)
    fail_usage(fmt::format("--cast '{}' has no pattern before its '='", printable(text)));
  return {parse_dtype(text.substr(equals + 1)), std::string(text.substr(0, equals))};
}

CastRule parse_cast_dtype(std::string_view text) {
  const auto [from, to] = parse_assignment("--cast-dtype", text);
  return {parse_dtype(to), {}, parse_dtype(from)};
}

std::pair<std::string, double> parse_metric(std::string_view text) {
  const auto [name, figure] = parse_assignment("--metric", text);
  double number = 0;
  const auto result = std::from_chars(figure.data(), figure.data() + figure.size(), number);
  if (result.ec != std::errc() || result.ptr != figure.data() + figure.size()) {
    fail_usage(fmt::format("--metric '{}' does not end in a number", printable(text)));
  }
  return {name, number};
}

KeepBest parse_keep_best(std::string_view text) {
  const std::size_t first = text.find(':');
  const std::size_t last = text.rfind(':');
  if (first == std::string_view::npos || last <= first + 1 ||
      !(text.ends_with(":min") || text.ends_with(":max"))) {
    fail_usage(fmt::format("--keep-best '{}' is not of the form N:METRIC:min or N:METRIC:max",
                           printable(text)));
  }
  return {parse_count("--keep-best", text.substr(0, first)),
          std::string(text.substr(first + 1, last - first - 1)), text.ends_with(":max")};
}

std::pair<std::string, std::string> parse_assignment(std::string_view flag, std::string_view text) {
  const std::size_t equals = text.find('=');
  if (equals == std::string_view::npos || equals == 0) {
    fail_usage(fmt::format("{} '{}' is not two parts joined by '='", flag, printable(text)));
  }
  return {std::string(text.substr(0, equals)), std::string(text.substr(equals + 1))};
}

}  // namespace ckpt::app

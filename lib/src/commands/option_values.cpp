#include "commands/option_values.h"

#include <cctype>
#include <charconv>
#include <cmath>
#include <initializer_list>

#include "base/error.h"
#include "base/suggestion.h"
#include "base/text.h"
#include "ckpt/files.h"

namespace ckpt::commands {
namespace {

[[noreturn]] void fail_value(const Setting& setting, std::string_view problem) {
  fail_usage("{} '{}' {}", setting.option, printable(without_secrets(setting.value)), problem);
}

template <class Number>
std::optional<Number> number_in(std::string_view text) {
  Number number = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), number);
  if (result.ec != std::errc() || result.ptr != text.data() + text.size()) return std::nullopt;
  return number;
}

template <class Choice>
Choice parse_choice(const Setting& setting,
                    std::initializer_list<std::pair<std::string_view, Choice>> choices) {
  std::vector<std::string> names;
  for (const auto& [name, choice] : choices) {
    if (name == setting.value) return choice;
    names.emplace_back(name);
  }
  fail_value(setting,
             "is not one of " + join(names, "|") + suggestion_clause(setting.value, names));
}

// One number counts equal sections.
std::vector<std::int64_t> parse_sections(const Setting& setting, std::string_view text) {
  constexpr std::int64_t kMostSections = 65536;
  std::vector<std::int64_t> sizes;
  for (const std::string_view part : split(text, ',')) {
    sizes.push_back(number_in<std::int64_t>(trim(part)).value_or(0));
    if (sizes.back() < 1)
      fail_value(setting, "does not end in a count such as :3, or in proportions such as :8,2,2");
  }
  if (sizes.size() > 1) return sizes;
  if (sizes[0] > kMostSections)
    fail_value(setting, fmt::format("has more than {} sections", kMostSections));
  return std::vector<std::int64_t>(static_cast<std::size_t>(sizes[0]), 1);
}

}  // namespace

const std::string& parse_text(const Setting& setting) {
  // An unset shell variable must not turn a check off.
  if (setting.value.empty()) fail_usage("{} is given an empty value", setting.option);
  return setting.value;
}

std::uint64_t parse_count(const Setting& setting) {
  if (const auto count = number_in<std::uint64_t>(setting.value)) return *count;
  fail_value(setting, "is not a whole number from 0 up");
}

std::int64_t parse_signed(const Setting& setting) {
  if (const auto number = number_in<std::int64_t>(setting.value)) return *number;
  fail_value(setting, "is not a whole number");
}

double parse_real(const Setting& setting) {
  if (const auto number = number_in<double>(setting.value)) return *number;
  fail_value(setting, "is not a number");
}

std::vector<double> parse_reals(const Setting& setting) {
  std::vector<double> numbers;
  for (const std::string_view part : split(setting.value, ',')) {
    const auto number = number_in<double>(trim(part));
    if (!number) fail_value(setting, "is not a list of numbers, such as 0.7,0.3");
    numbers.push_back(*number);
  }
  return numbers;
}

std::uint64_t parse_size(const Setting& setting) {
  const std::string_view text = setting.value;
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
    fail_value(setting, "is not a size; write one like 5GB, 500MB or 2GiB");
  }
  return static_cast<std::uint64_t>(bytes);
}

std::pair<std::string, std::string> parse_assignment(const Setting& setting) {
  const std::size_t equals = setting.value.find('=');
  if (equals == std::string::npos || equals == 0)
    fail_value(setting, "is not two parts joined by '='");
  return {setting.value.substr(0, equals), setting.value.substr(equals + 1)};
}

PaddleNames parse_paddle_names(const Setting& setting) {
  return parse_choice<PaddleNames>(
      setting, {{"structured", PaddleNames::structured}, {"internal", PaddleNames::internal}});
}

Preset parse_preset(const Setting& setting) {
  return parse_choice<Preset>(setting, {{"torch-to-paddle", Preset::torch_to_paddle},
                                        {"paddle-to-torch", Preset::paddle_to_torch},
                                        {"none", Preset::none}});
}

Tied parse_tied(const Setting& setting) {
  return parse_choice<Tied>(setting, {{"copy", Tied::copy}, {"once", Tied::once}});
}

Split parse_split(const Setting& setting) {
  const std::size_t equals = setting.value.rfind('=');
  if (equals == std::string::npos || equals == 0)
    fail_value(setting, "is not of the form GLOB=AXIS");
  const std::string_view rule = std::string_view(setting.value).substr(equals + 1);
  const std::size_t colon = rule.find(':');
  const auto axis = number_in<std::int64_t>(rule.substr(0, colon));
  if (!axis)
    fail_usage("{}: the axis '{}' is not a whole number", setting.option,
               printable(rule.substr(0, colon)));
  if (colon == std::string_view::npos) return {setting.value.substr(0, equals), *axis};
  return {setting.value.substr(0, equals), *axis, parse_sections(setting, rule.substr(colon + 1))};
}

CastRule parse_cast(const Setting& setting) {
  const std::string& text = setting.value;
  const std::size_t equals = text.rfind('=');
  if (equals == std::string::npos) return {parse_dtype(text)};
  if (equals == 0) fail_value(setting, "has no pattern before its '='");
  return {parse_dtype(text.substr(equals + 1)), text.substr(0, equals)};
}

CastRule parse_cast_dtype(const Setting& setting) {
  const auto [from, to] = parse_assignment(setting);
  return {parse_dtype(to), {}, parse_dtype(from)};
}

DTypeView parse_view_dtype(const Setting& setting) {
  const auto [stored, meant] = parse_assignment(setting);
  return {parse_dtype(stored), parse_dtype(meant)};
}

std::pair<std::string, double> parse_metric(const Setting& setting) {
  const auto [name, figure] = parse_assignment(setting);
  if (const auto number = number_in<double>(figure)) return {name, *number};
  fail_value(setting, "does not end in a number");
}

KeepBest parse_keep_best(const Setting& setting) {
  const std::string& text = setting.value;
  const std::size_t first = text.find(':');
  const std::size_t last = text.rfind(':');
  const std::string problem = "is not of the form N:METRIC:min or N:METRIC:max";
  if (first == std::string::npos || last <= first + 1) fail_value(setting, problem);
  const std::string goal = text.substr(last + 1);
  if (goal != "min" && goal != "max")
    fail_value(setting, problem + suggestion_clause(goal, {"min", "max"}));
  return {parse_count({setting.option, text.substr(0, first)}),
          text.substr(first + 1, last - first - 1), goal == "max"};
}

}  // namespace ckpt::commands

#include "folding.h"

#include <algorithm>

namespace ckpt::app {
namespace {

constexpr std::string_view kDigits = "0123456789";

bool is_less(const std::string& a, const std::string& b) {
  return a.size() != b.size() ? a.size() < b.size() : a < b;
}

bool is_digit(char c) {
  return c >= '0' && c <= '9';
}

std::string pattern_of(std::string_view name, std::string_view likeness) {
  std::string pattern = std::string(likeness) + '\0';
  for (const char c : name) {
    if (!is_digit(c) || pattern.back() != '0') pattern += is_digit(c) ? '0' : c;
  }
  return pattern;
}

}  // namespace

bool NameFolder::has_group_for(std::string_view name, std::string_view likeness) const {
  return by_pattern_.contains(pattern_of(name, likeness));
}

std::size_t NameFolder::add(std::string_view name, std::string_view likeness) {
  Group own;
  const auto [entry, is_new] = by_pattern_.try_emplace(pattern_of(name, likeness), groups_.size());
  for (std::size_t start = name.find_first_of(kDigits); start != std::string_view::npos;
       start = name.find_first_of(kDigits)) {
    const std::size_t end = std::min(name.find_first_not_of(kDigits, start), name.size());
    const std::string digits(name.substr(start, end - start));
    own.numbers.push_back({std::string(name.substr(0, start)), digits, digits});
    name.remove_prefix(end);
  }
  own.tail = name;
  if (is_new) groups_.push_back(own);
  Group& group = groups_[entry->second];
  ++group.members;
  for (std::size_t i = 0; i < own.numbers.size(); ++i) {
    Number& range = group.numbers[i];
    range.lowest = std::min(range.lowest, own.numbers[i].lowest, is_less);
    range.highest = std::max(range.highest, own.numbers[i].highest, is_less);
  }
  return entry->second;
}

std::string NameFolder::name(std::size_t group) const {
  std::string text;
  for (const Number& number : groups_[group].numbers) {
    text += number.before;
    text += number.lowest == number.highest ? number.lowest
                                            : "{" + number.lowest + ".." + number.highest + "}";
  }
  return text + groups_[group].tail;
}

}  // namespace ckpt::app

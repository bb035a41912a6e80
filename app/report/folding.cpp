#include "report/folding.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <optional>
#include <span>

#include "terminal/terminal.h"

namespace ckpt::app {
namespace {

/// A run of digits with a 1 put before it, which keeps its leading zeros.
using Number = std::uint64_t;

std::string digits_of(Number number) {
  return std::to_string(number).substr(1);
}

Number leading_one(Number number) {
  Number one = 1;
  while (number / 10 >= one) one *= 10;
  return one;
}

std::uint64_t value_of(Number number) {
  return number - leading_one(number);
}

bool is_padded(Number number) {
  return number >= 100 && value_of(number) < leading_one(number) / 10;
}

// Calls `visit(text, number)` for each number and the text before it, and returns the rest.
template <class Visit>
std::string_view for_each_number(std::string_view name, Visit&& visit) {
  constexpr std::size_t kMostDigits = 18;
  const auto next = [&](std::size_t at, bool digit) {
    while (at < name.size() && (name[at] >= '0' && name[at] <= '9') != digit) ++at;
    return at;
  };
  for (std::size_t start = next(0, true); start < name.size();) {
    const std::size_t end = next(start, false);
    if (end - start > kMostDigits) {
      start = next(end, true);
      continue;
    }
    Number number = 1;
    for (const char digit : name.substr(start, end - start))
      number = number * 10 + static_cast<Number>(digit - '0');
    visit(name.substr(0, start), number);
    name.remove_prefix(end);
    start = next(0, true);
  }
  return name;
}

std::string pattern_of(std::string_view name, std::string_view likeness) {
  std::string pattern = std::string(likeness) + '\0';
  const std::string_view rest =
      for_each_number(name, [&](std::string_view text, Number) { pattern.append(text) += '0'; });
  return pattern.append(rest);
}

// How many of the first numbers are an even step apart, and written the same way.
std::size_t run_length(std::span<const Number> numbers) {
  const auto step = [&](std::size_t i) { return value_of(numbers[i]) - value_of(numbers[i - 1]); };
  const auto is_alike = [&](Number next) {
    return is_padded(numbers[0]) ? leading_one(next) == leading_one(numbers[0]) : !is_padded(next);
  };
  std::size_t length = 1;
  while (length < numbers.size() && is_alike(numbers[length]) && step(length) == step(1)) ++length;
  return length;
}

// "7", "{0..23}", "{0,2,...,22}" or "{0..3,7}", for numbers in order.
std::string set_text(std::span<const Number> numbers) {
  constexpr std::size_t kMostParts = 8;
  if (numbers.size() == 1) return digits_of(numbers[0]);
  std::string text;
  for (std::size_t parts = 0; !numbers.empty() && parts < kMostParts; ++parts) {
    std::size_t length = run_length(numbers);
    const std::string last = digits_of(numbers[length - 1]);
    text += (parts > 0 ? "," : "") + digits_of(numbers[0]);
    if (length > 1 && value_of(numbers[1]) == value_of(numbers[0]) + 1) {
      text += ".." + last;
    } else if (length > 4) {
      text += fmt::format(",{},...,{}", digits_of(numbers[1]), last);
    } else {
      length = 1;
    }
    numbers = numbers.subspan(length);
  }
  if (!numbers.empty()) text += fmt::format(" and {} more", with_commas(numbers.size()));
  return "{" + text + "}";
}

/// Writes the members of a group as a few products of sets of numbers.
class Products {
 public:
  Products(const std::vector<std::string>& texts, const std::vector<Number>& numbers)
      : texts_(texts), numbers_(numbers), places_(texts.size() - 1) {}

  std::vector<FoldedName> of(std::size_t members) const {
    std::vector<std::size_t> order(members);
    std::iota(order.begin(), order.end(), 0);
    const auto before = [&](std::size_t a, std::size_t b) {
      return std::ranges::lexicographical_compare(numbers_of(a), numbers_of(b));
    };
    if (!std::ranges::is_sorted(order, before)) std::ranges::sort(order, before);
    if (auto names = from(0, order)) return std::move(*names);
    return {with_wildcards(members)};
  }

 private:
  std::span<const Number> numbers_of(std::size_t member) const {
    return std::span(numbers_).subspan(member * places_, places_);
  }

  // The ends of the names, from the text before the number at `place`. The members are in order,
  // and agree in the numbers before. Unset if that takes too many.
  std::optional<std::vector<FoldedName>> from(std::size_t place,
                                              std::span<const std::size_t> members) const {
    constexpr std::size_t kMostNames = 8;
    constexpr std::size_t kMostPlaces = 64;
    if (place == places_) {
      const bool has_first = std::ranges::find(members, 0U) != members.end();
      return std::vector<FoldedName>{{texts_[place], members.size(), has_first}};
    }
    if (place == kMostPlaces) return std::nullopt;
    std::vector<FoldedName> names;
    std::vector<std::vector<Number>> sets;
    while (!members.empty()) {
      const Number number = numbers_of(members[0])[place];
      std::size_t count = 1;
      while (count < members.size() && numbers_of(members[count])[place] == number) ++count;
      const auto ends = from(place + 1, members.first(count));
      if (!ends) return std::nullopt;
      for (const FoldedName& end : *ends) {
        const auto at = static_cast<std::size_t>(
            std::ranges::find(names, end.text, &FoldedName::text) - names.begin());
        if (at == kMostNames) return std::nullopt;
        if (at == names.size()) {
          names.push_back({end.text});
          sets.emplace_back();
        }
        names[at].members += end.members;
        names[at].has_first |= end.has_first;
        sets[at].push_back(number);
      }
      members = members.subspan(count);
    }
    for (std::size_t i = 0; i < names.size(); ++i)
      names[i].text.insert(0, texts_[place] + set_text(sets[i]));
    return names;
  }

  FoldedName with_wildcards(std::size_t members) const {
    std::string text;
    for (std::size_t place = 0; place < places_; ++place) {
      bool varies = false;
      for (std::size_t member = 1; member < members; ++member)
        varies = varies || numbers_of(member)[place] != numbers_[place];
      text += texts_[place] + (varies ? "*" : digits_of(numbers_[place]));
    }
    return {text + texts_.back(), members, true};
  }

  const std::vector<std::string>& texts_;
  const std::vector<Number>& numbers_;
  std::size_t places_;
};

}  // namespace

bool NameGroups::has_group_for(std::string_view name, std::string_view likeness) const {
  return by_pattern_.contains(pattern_of(name, likeness));
}

std::size_t NameGroups::add(std::string_view name, std::string_view likeness) {
  const auto [entry, is_new] = by_pattern_.try_emplace(pattern_of(name, likeness), groups_.size());
  Group& group = is_new ? groups_.emplace_back() : groups_[entry->second];
  const std::string_view rest = for_each_number(name, [&](std::string_view text, Number number) {
    if (group.members == 0) group.texts.emplace_back(text);
    group.numbers.push_back(number);
  });
  if (group.members++ == 0) group.texts.emplace_back(rest);
  return entry->second;
}

std::vector<FoldedName> NameGroups::names(std::size_t group) const {
  return Products(groups_[group].texts, groups_[group].numbers).of(groups_[group].members);
}

}  // namespace ckpt::app

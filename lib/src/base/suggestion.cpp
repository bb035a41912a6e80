#include "base/suggestion.h"

#include <algorithm>

#include "base/text.h"

namespace ckpt {
namespace {

// Best first. An unfinished name goes before a slip: `float8` is no misspelt `float`.
enum class Likeness { same, unfinished, one_slip, two_slips, none };

std::string plain_spelling(std::string_view name) {
  name = trim(name);
  name.remove_prefix(std::min(name.find_first_not_of('-'), name.size()));
  std::string plain = lowercase(name);
  std::ranges::replace(plain, '_', '-');
  std::ranges::replace(plain, ' ', '-');
  return plain;
}

Likeness likeness(const std::string& typed, const std::string& name) {
  // Fewer letters than this resemble too much, unless they are only swapped.
  constexpr std::size_t kLettersPerSlip = 3;
  if (typed == name) return Likeness::same;
  if (typed.size() >= kLettersPerSlip && ('-' + name).find('-' + typed) != std::string::npos)
    return Likeness::unfinished;
  const std::size_t slips = edit_distance(typed, name, 2);
  const std::size_t allowed = std::max(typed.size(), name.size()) / kLettersPerSlip;
  if (slips == 1 && (allowed > 0 || std::ranges::is_permutation(typed, name)))
    return Likeness::one_slip;
  return slips == 2 && allowed >= 2 ? Likeness::two_slips : Likeness::none;
}

std::vector<std::string> nearest(std::string_view typed, const std::vector<std::string>& names) {
  const std::string wanted = plain_spelling(typed);
  Likeness best = Likeness::two_slips;
  std::vector<std::string> found;
  for (const std::string& name : names) {
    const std::string plain = plain_spelling(name);
    const Likeness own = likeness(wanted, plain);
    if (own > best) continue;
    if (own < best) found.clear();
    best = own;
    // `paddle` speaks for `paddle-static` too.
    const auto covers = [&](const std::string& other) {
      return plain.starts_with(plain_spelling(other));
    };
    if (std::ranges::none_of(found, covers)) found.push_back(name);
  }
  return found;
}

}  // namespace

std::size_t edit_distance(std::string_view a, std::string_view b, std::size_t most) {
  const auto [in_a, in_b] = std::mismatch(a.begin(), a.end(), b.begin(), b.end());
  a = {in_a, a.end()};
  b = {in_b, b.end()};
  if (a.empty() || b.empty()) return std::min(a.size() + b.size(), most + 1);
  if (most == 0) return 1;
  const auto after = [&](std::size_t from_a, std::size_t from_b) {
    return 1 + edit_distance(a.substr(from_a), b.substr(from_b), most - 1);
  };
  const bool swapped = a.size() > 1 && b.size() > 1 && a[0] == b[1] && a[1] == b[0];
  return std::min({after(1, 0), after(0, 1), after(1, 1), swapped ? after(2, 2) : most + 1});
}

std::string did_you_mean(std::string_view typed, const std::vector<std::string>& names,
                         std::string_view otherwise) {
  const std::vector<std::string> found = nearest(typed, names);
  if (found.empty()) return std::string(otherwise);
  std::string question = "did you mean " + quote(found.front());
  for (std::size_t i = 1; i < found.size(); ++i)
    question += (i + 1 < found.size() ? ", " : " or ") + quote(found[i]);
  return question + '?';
}

std::string suggestion_clause(std::string_view typed, const std::vector<std::string>& names) {
  const std::string question = did_you_mean(typed, names);
  return question.empty() ? question : "; " + question;
}

}  // namespace ckpt

#include "model/glob.h"

#include <algorithm>
#include <numeric>

#include "model/names.h"
#include "model/text.h"

namespace ckpt {
namespace {

std::size_t after_character(std::string_view text, std::size_t at) {
  do {
    ++at;
  } while (at < text.size() && (text[at] & 0xC0) == 0x80);
  return at;
}

// The edit distance from `wanted` to the most similar stretch of `name`.
std::size_t distance_within(std::string_view wanted, std::string_view name) {
  std::vector<std::size_t> column(wanted.size() + 1);
  std::iota(column.begin(), column.end(), 0);
  std::size_t best = column.back();
  for (const char c : name) {
    std::size_t diagonal = 0;
    for (std::size_t i = 1; i < column.size(); ++i) {
      const std::size_t substituted = diagonal + (wanted[i - 1] == c ? 0 : 1);
      diagonal = column[i];
      column[i] = std::min({substituted, column[i] + 1, column[i - 1] + 1});
    }
    best = std::min(best, column.back());
  }
  return best;
}

}  // namespace

bool glob_matches(std::string_view glob, std::string_view name) {
  std::size_t g = 0;
  std::size_t n = 0;
  std::size_t star = std::string_view::npos;
  std::size_t resume = 0;
  while (n < name.size()) {
    if (g < glob.size() && glob[g] == '*') {
      star = ++g;
      resume = n;
    } else if (g < glob.size() && (glob[g] == '?' || glob[g] == name[n])) {
      n = glob[g++] == '?' ? after_character(name, n) : n + 1;
    } else if (star != std::string_view::npos) {
      g = star;
      n = resume = after_character(name, resume);
    } else {
      return false;
    }
  }
  return glob.find_first_not_of('*', g) == std::string_view::npos;
}

GlobSet::GlobSet(std::vector<std::string> globs)
    : globs_(std::move(globs)), matched_(globs_.size()) {}

bool GlobSet::matches(std::string_view name) {
  bool any = false;
  for (std::size_t i = 0; i < globs_.size(); ++i) {
    if (glob_matches(globs_[i], name)) matched_[i] = any = true;
  }
  return any;
}

std::vector<std::string> GlobSet::unmatched() const {
  std::vector<std::string> globs;
  for (std::size_t i = 0; i < globs_.size(); ++i) {
    if (!matched_[i]) globs.push_back(globs_[i]);
  }
  return globs;
}

std::vector<bool> match_tensors(const Graph& graph, Value root, std::string_view glob) {
  std::vector<bool> matched;
  int matched_around = 0;
  walk(graph, root,
       {.leaf =
            [&](const std::string& name, Value value) {
              if (graph.is(value, Kind::tensor)) {
                matched.push_back(glob_matches(glob, name) || matched_around > 0);
              }
            },
        .enter =
            [&](const std::string& name, Value /*container*/) {
              if (glob_matches(glob, name) || matched_around > 0) ++matched_around;
              return true;
            },
        .leave = [&] { matched_around -= matched_around > 0 ? 1 : 0; }});
  return matched;
}

std::string nearest_names(const Graph& graph, Value root, std::string_view wanted) {
  constexpr std::size_t kShown = 3;
  constexpr std::size_t kLongest = 200;
  std::string literal(wanted.substr(0, kLongest));
  std::erase(literal, '*');
  using Score = std::pair<std::size_t, std::size_t>;
  std::vector<std::pair<Score, std::string>> nearest;
  std::size_t budget = 200'000;
  const auto consider = [&](const std::string& name, Value /*value*/) {
    if (budget == 0) return false;
    --budget;
    const Score score{distance_within(literal, std::string_view(name).substr(0, kLongest)),
                      name.size()};
    const auto place = std::find_if(nearest.begin(), nearest.end(),
                                    [&](const auto& other) { return score < other.first; });
    nearest.insert(place, {score, name});
    if (nearest.size() > kShown) nearest.pop_back();
    return true;
  };
  walk(graph, root, {consider, consider});
  if (nearest.empty()) return "the checkpoint is empty";
  std::vector<std::string> names;
  names.reserve(nearest.size());
  for (auto& each : nearest) names.push_back(std::move(each.second));
  return (names.size() == 1 ? "the only name is " : "the nearest names are ") + quote_some(names);
}

}  // namespace ckpt

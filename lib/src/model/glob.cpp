#include "model/glob.h"

#include <unicode/utf8.h>

#include <algorithm>
#include <numeric>

#include "base/text.h"
#include "model/names.h"

namespace ckpt {
namespace {

std::size_t after_character(std::string_view text, std::size_t at) {
  U8_FWD_1(text.data(), at, text.size());  // NOLINT(bugprone-inc-dec-in-conditions)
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
    : globs_(std::move(globs)), matched_(globs_.size()) {
  constexpr std::size_t kFew = 16;
  for (std::size_t i = 0; i < globs_.size(); ++i)
    globs_.size() <= kFew ? always_tried_.push_back(i) : index(i);
}

// Under the piece that the fewest others are under, and of those the longest.
void GlobSet::index(std::size_t position) {
  constexpr std::size_t kLongestPiece = 16;
  const std::string_view glob = globs_[position];
  std::string_view best;
  std::size_t fewest = SIZE_MAX;
  for (std::size_t start = 0, end = 0; start < glob.size(); start = end + 1) {
    end = std::min(glob.find_first_of("*?", start), glob.size());
    const std::size_t size = std::min(end - start, kLongestPiece);
    for (std::size_t at = start; size > 0 && at + size <= end; ++at) {
      const auto taken = by_piece_.find(glob.substr(at, size));
      const std::size_t others = taken == by_piece_.end() ? 0 : taken->second.size();
      if (others > fewest || (others == fewest && size <= best.size())) continue;
      best = glob.substr(at, size);
      fewest = others;
    }
  }
  if (best.empty()) return always_tried_.push_back(position);
  by_piece_[best].push_back(position);
  piece_sizes_.insert(best.size());
}

void GlobSet::find_matches(std::string_view name, std::vector<std::size_t>& found) {
  const auto try_each = [&](const std::vector<std::size_t>& positions) {
    for (const std::size_t position : positions) {
      if (!glob_matches(globs_[position], name)) continue;
      matched_[position] = true;
      found.push_back(position);
    }
  };
  try_each(always_tried_);
  for (const std::size_t size : piece_sizes_) {
    for (std::size_t at = 0; at + size <= name.size(); ++at) {
      const auto candidates = by_piece_.find(name.substr(at, size));
      if (candidates != by_piece_.end()) try_each(candidates->second);
    }
  }
}

bool GlobSet::matches(std::string_view name) {
  std::vector<std::size_t> found;
  find_matches(name, found);
  return !found.empty();
}

std::vector<std::string> GlobSet::unmatched() const {
  std::vector<std::string> globs;
  for (std::size_t i = 0; i < globs_.size(); ++i) {
    if (!matched_[i]) globs.push_back(globs_[i]);
  }
  return globs;
}

void for_each_match(const Graph& graph, Value root, std::vector<std::string> globs,
                    const std::function<void(std::size_t, std::size_t)>& visit) {
  if (globs.empty()) return;
  GlobSet set(std::move(globs));
  std::vector<std::size_t> around;
  std::vector<std::size_t> levels;  // The size of `around` outside each open container.
  std::vector<std::size_t> found;
  std::size_t tensor = 0;
  walk(graph, root,
       {.leaf =
            [&](const std::string& name, Value value) {
              if (!graph.is(value, Kind::tensor)) return;
              found = around;
              set.find_matches(name, found);
              std::sort(found.begin(), found.end());
              found.erase(std::unique(found.begin(), found.end()), found.end());
              for (const std::size_t glob : found) visit(tensor, glob);
              ++tensor;
            },
        .enter =
            [&](const std::string& name, Value /*container*/) {
              levels.push_back(around.size());
              set.find_matches(name, around);
              return true;
            },
        .leave =
            [&] {
              around.resize(levels.back());
              levels.pop_back();
            },
        .tensors_only = true});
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

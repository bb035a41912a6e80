#include "transform/recipe/matching.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "base/text.h"

namespace ckpt {
namespace {

using RecipeValues = std::vector<RecipeValue>;

std::vector<StepMatch> match_each(const NameTemplate& pattern, const RecipeValues& values,
                                  bool plain_too = false) {
  std::vector<StepMatch> matches;
  for (std::size_t position = 0; position < values.size(); ++position) {
    if (!plain_too && !values[position].is_tensor) continue;
    if (auto bindings = pattern.match(values[position].name))
      matches.push_back({{position}, std::move(*bindings)});
  }
  return matches;
}

/// Tensors that have the same bindings, each under its number in the group.
class MemberGroups {
 public:
  explicit MemberGroups(const RecipeValues& values) : values_(values) {}

  void add(const Bindings& bindings, std::size_t number, std::size_t position) {
    const auto [other, is_new] = groups_[bindings].try_emplace(number, position);
    if (is_new) return;
    fail_usage("{} and {} would take the same place", quote(values_[other->second].name),
               quote(values_[position].name));
  }

  /// Each must have the numbers from 0 to its last, and at least `least` of them.
  std::vector<StepMatch> complete(
      std::size_t least, const std::function<std::string(Bindings, std::size_t)>& name_of) const {
    std::vector<StepMatch> matches;
    for (const auto& [bindings, members] : groups_) {
      StepMatch& match = matches.emplace_back(StepMatch{{}, bindings});
      for (std::size_t number = 0; number < std::max(least, members.size()); ++number) {
        if (!members.contains(number)) {
          fail_usage("{} is missing from the group of {}", quote(name_of(bindings, number)),
                     quote(values_[members.begin()->second].name));
        }
        match.takes.push_back(members.at(number));
      }
    }
    std::ranges::sort(matches, {}, [](const StepMatch& match) { return match.takes[0]; });
    return matches;
  }

 private:
  const RecipeValues& values_;
  std::map<Bindings, std::map<std::size_t, std::size_t>> groups_;
};

std::vector<StepMatch> match_parts(const RecipeStep& step, const RecipeValues& values) {
  MemberGroups groups(values);
  for (std::size_t part = 0; part < step.from.size(); ++part) {
    for (const StepMatch& match : match_each(step.from[part], values))
      groups.add(match.bindings, part, match.takes[0]);
  }
  return groups.complete(step.from.size(), [&](const Bindings& bindings, std::size_t part) {
    return step.from[part].fill(bindings);
  });
}

std::vector<StepMatch> match_numbered(const RecipeStep& step, const RecipeValues& values) {
  MemberGroups groups(values);
  for (StepMatch& match : match_each(step.from[0], values)) {
    const std::string text = match.bindings.extract(step.counter).mapped();
    const std::int64_t number = parse_integer(text).value_or(-1);
    if (number < 0) {
      fail_usage("in {}, {{{}}} is {}, which is no number; {{{}:int}} matches only digits",
                 quote(values[match.takes[0]].name), step.counter, quote(text), step.counter);
    }
    groups.add(match.bindings, static_cast<std::size_t>(number), match.takes[0]);
  }
  return groups.complete(1, [&](Bindings bindings, std::size_t number) {
    bindings[step.counter] = std::to_string(number);
    return step.from[0].fill(bindings);
  });
}

// Each original with its copy.
std::vector<StepMatch> match_copies(const RecipeStep& step, const RecipeValues& values) {
  std::unordered_map<std::string_view, std::size_t> tensors;
  for (std::size_t position = 0; position < values.size(); ++position) {
    if (values[position].is_tensor) tensors.emplace(values[position].name, position);
  }
  std::vector<StepMatch> matches;
  for (StepMatch& match : match_each(step.from[0], values)) {
    const auto copy = tensors.find(step.to[0].fill(match.bindings));
    if (copy == tensors.end()) continue;
    match.takes.push_back(copy->second);
    matches.push_back(std::move(match));
  }
  return matches;
}

}  // namespace

std::vector<StepMatch> find_matches(const RecipeStep& step, const RecipeValues& values) {
  switch (step.kind) {
    case StepKind::concat: return match_parts(step, values);
    case StepKind::stack: return match_numbered(step, values);
    case StepKind::drop_copy: return match_copies(step, values);
    case StepKind::rename:
    case StepKind::drop: return match_each(step.from[0], values, true);
    default: return match_each(step.from[0], values);
  }
}

}  // namespace ckpt

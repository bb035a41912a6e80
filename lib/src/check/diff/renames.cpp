#include "check/diff/renames.h"

#include <algorithm>
#include <map>
#include <string>
#include <unordered_map>

namespace ckpt::diffs {
namespace {

using Candidates = std::span<const RenameCandidate>;

// The lengths of a name's first modules, with their dots: the longest first, and 0 last.
std::vector<std::size_t> prefix_lengths(std::string_view name) {
  constexpr std::size_t kMostPrefixes = 32;
  std::vector<std::size_t> lengths = {0};
  for (std::size_t dot = name.find('.');
       dot != std::string_view::npos && lengths.size() < kMostPrefixes;
       dot = name.find('.', dot + 1))
    lengths.push_back(dot + 1);
  std::ranges::reverse(lengths);
  return lengths;
}

class RenameMatcher {
 public:
  RenameMatcher(Candidates removed, Candidates added) : removed_(removed), added_(added) {}

  std::vector<std::pair<std::size_t, std::size_t>> run() && {
    for (std::size_t i = 0; i < removed_.all.size(); ++i)
      groups_[removed_.all[i].content].removed.push_back(i);
    for (std::size_t i = 0; i < added_.all.size(); ++i)
      groups_[added_.all[i].content].added.push_back(i);
    pair_unique_contents();
    pair_by_names();
    pair_copies_in_order();
    return std::move(pairs_);
  }

 private:
  struct Side {
    explicit Side(Candidates candidates) : all(candidates), taken(candidates.size()) {}

    Candidates all;
    std::vector<bool> taken;
    std::unordered_map<std::string_view, std::size_t> by_name;
  };
  struct Group {
    std::vector<std::size_t> removed;
    std::vector<std::size_t> added;
  };

  void pair_up(std::size_t from, std::size_t to) {
    if (removed_.taken[from] || added_.taken[to] ||
        removed_.all[from].content != added_.all[to].content)
      return;
    removed_.taken[from] = true;
    added_.taken[to] = true;
    pairs_.emplace_back(from, to);
  }

  void pair_unique_contents() {
    for (std::size_t from = 0; from < removed_.all.size(); ++from) {
      const Group& group = groups_.at(removed_.all[from].content);
      if (removed_.all[from].constant || group.removed.size() != 1 || group.added.size() != 1)
        continue;
      pair_up(from, group.added[0]);
      learn(removed_.all[from].name, added_.all[group.added[0]].name);
    }
  }

  // What is left of two names without the parts that both end with is a rule.
  void learn(std::string_view from, std::string_view to) {
    constexpr std::size_t kMostRulesForOnePrefix = 8;
    const auto starts_part = [](std::string_view name, std::size_t end_size) {
      return end_size == name.size() || name[name.size() - end_size - 1] == '.';
    };
    auto shared = static_cast<std::size_t>(
        std::mismatch(from.rbegin(), from.rend(), to.rbegin(), to.rend()).first - from.rbegin());
    while (shared > 0 && !(starts_part(from, shared) && starts_part(to, shared))) --shared;
    if (shared == 0) return;
    to.remove_suffix(shared);
    std::vector<std::string_view>& known = rules_[from.substr(0, from.size() - shared)];
    if (known.size() < kMostRulesForOnePrefix && std::ranges::count(known, to) == 0)
      known.push_back(to);
  }

  void pair_by_names() {
    for (Side* side : {&removed_, &added_}) {
      for (std::size_t i = 0; i < side->all.size(); ++i) {
        if (!side->taken[i]) side->by_name.emplace(side->all[i].name, i);
      }
    }
    const auto pair_with_name = [&](std::size_t from, std::string_view name) {
      if (const auto to = added_.by_name.find(name); to != added_.by_name.end())
        pair_up(from, to->second);
    };
    for_each_cut(removed_, [&](std::size_t from, std::string_view prefix, std::string_view rest) {
      const auto rule = rules_.find(prefix);
      if (rule == rules_.end()) return;
      for (const std::string_view other : rule->second)
        pair_with_name(from, std::string(other).append(rest));
    });
    // A prefix that came or went, as "module." does. A bare "bias" would fit too many.
    for_each_cut(removed_, [&](std::size_t from, std::string_view, std::string_view rest) {
      if (names_a_module(rest)) pair_with_name(from, rest);
    });
    for_each_cut(added_, [&](std::size_t to, std::string_view, std::string_view rest) {
      const auto from = removed_.by_name.find(rest);
      if (names_a_module(rest) && from != removed_.by_name.end()) pair_up(from->second, to);
    });
  }

  static bool names_a_module(std::string_view name) {
    return name.find('.') != std::string_view::npos;
  }

  template <class Visit>
  static void for_each_cut(const Side& side, Visit&& visit) {
    for (std::size_t i = 0; i < side.all.size(); ++i) {
      if (side.taken[i]) continue;
      const std::string_view name = side.all[i].name;
      for (const std::size_t length : prefix_lengths(name))
        visit(i, name.substr(0, length), name.substr(length));
    }
  }

  // Such as tied weights. Whichever way they pair, each has the content that it is said to have.
  void pair_copies_in_order() {
    for (auto& [content, group] : groups_) {
      if (group.removed.empty() || removed_.all[group.removed[0]].constant) continue;
      std::erase_if(group.removed, [&](std::size_t i) -> bool { return removed_.taken[i]; });
      std::erase_if(group.added, [&](std::size_t i) -> bool { return added_.taken[i]; });
      for (std::size_t i = 0; i < std::min(group.removed.size(), group.added.size()); ++i)
        pair_up(group.removed[i], group.added[i]);
    }
  }

  Side removed_;
  Side added_;
  std::map<Digest, Group> groups_;
  std::unordered_map<std::string_view, std::vector<std::string_view>> rules_;
  std::vector<std::pair<std::size_t, std::size_t>> pairs_;
};

}  // namespace

std::vector<std::pair<std::size_t, std::size_t>> match_renames(
    std::span<const RenameCandidate> removed, std::span<const RenameCandidate> added) {
  return RenameMatcher(removed, added).run();
}

}  // namespace ckpt::diffs

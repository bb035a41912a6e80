#include "commands/recut.h"

#include "base/error.h"
#include "base/text.h"
#include "model/contents.h"
#include "model/glob.h"
#include "model/names.h"

namespace ckpt::commands {
namespace {

struct RuleMatches {
  std::set<std::string> globs;
  std::vector<std::string> replicas;
  std::uint64_t replica_elements = 0;
};

RuleMatches match_rules(const Checkpoint& checkpoint, const Placement& placement) {
  const Contents& contents = contents_of(checkpoint);
  std::vector<std::string> globs = placement.partial;
  globs.reserve(globs.size() + placement.split.size());
  for (const Split& split : placement.split) globs.push_back(split.glob);
  const std::vector<Named> tensors = named_tensors(contents.graph, contents.root);
  std::vector<bool> has_rule(tensors.size());
  RuleMatches matches;
  for_each_match(contents.graph, contents.root, globs, [&](std::size_t tensor, std::size_t glob) {
    has_rule[tensor] = true;
    matches.globs.insert(globs[glob]);
  });
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (has_rule[i]) continue;
    matches.replicas.push_back(tensors[i].name);
    matches.replica_elements += element_count(contents.graph.tensor(tensors[i].value).view.shape);
  }
  return matches;
}

template <class Test>
Placement without_rules(Placement placement, const Test& is_left_out) {
  std::erase_if(placement.split, [&](const Split& split) { return is_left_out(split.glob); });
  std::erase_if(placement.partial, is_left_out);
  return placement;
}

}  // namespace

Placement rules_that_match(const Checkpoint& checkpoint, const Placement& placement) {
  const std::set<std::string> matched = match_rules(checkpoint, placement).globs;
  return without_rules(placement, [&](const std::string& glob) { return !matched.contains(glob); });
}

Placement Recut::rules_before(const Checkpoint& part) {
  RuleMatches matches = match_rules(part, placement_);
  matched_ = std::move(matches.globs);
  replicas_ = {matches.replicas.begin(), matches.replicas.end()};
  replica_elements_ = matches.replica_elements;
  return without_rules(placement_,
                       [&](const std::string& glob) { return !matched_.contains(glob); });
}

Placement Recut::rules_after(const Checkpoint& result) const {
  const std::set<std::string> matched_now = match_rules(result, placement_).globs;
  return without_rules(placement_, [&](const std::string& glob) {
    return matched_.contains(glob) && !matched_now.contains(glob);
  });
}

std::vector<Warning> Recut::warnings_of_cut(const Checkpoint& result) const {
  RuleMatches matches = match_rules(result, placement_);
  std::erase_if(matches.replicas,
                [&](const std::string& name) { return replicas_.contains(name); });
  if (matches.replicas.empty() || matches.replica_elements <= replica_elements_) return {};
  return {make_warning("new-replicas", matches.replicas[0],
                       say("no {} matches the new names {}, so every rank gets all of each",
                           Option::split, quote_some(matches.replicas)))};
}

}  // namespace ckpt::commands

// PEFT merges in place, so there a change to one of two tied names lands in both. We follow the
// model that was trained, in which each name had only its own change.
#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "sources/basic.h"
#include "transform/lora/changes.h"
#include "transform/lora/known_names.h"

namespace ckpt::lora {
namespace {

bool are_same_updates(const std::optional<LowRankUpdate>& first,
                      const std::optional<LowRankUpdate>& second) {
  if (!first || !second) return !first && !second;
  return first->scale == second->scale && !first->lengths && !second->lengths &&
         have_same_data(first->left, second->left) && have_same_data(first->right, second->right);
}

bool are_alike(const Change& first, const Change& second) {
  // Two that are not replaced are tied, or are known to be copies.
  return !first.stands_alone && !second.stands_alone &&
         are_same_updates(first.update, second.update) &&
         ((!first.is_replaced && !second.is_replaced) || have_same_data(first.start, second.start));
}

bool is_changed(const Merge& merge, const Ties::Group& group) {
  return std::ranges::any_of(group.names,
                             [&](const std::string& name) { return merge.changes.contains(name); });
}

Change& change_of(Merge& merge, const std::string& name) {
  return merge.changes.try_emplace(name, Change{merge.base.find(name)->node->view}).first->second;
}

// Returns whether they all stay one tensor.
bool link_alike(Merge& merge, const Ties::Group& group) {
  std::vector<std::string> distinct;
  for (const std::string& name : group.names) {
    Change& change = change_of(merge, name);
    const auto same = std::ranges::find_if(distinct, [&](const std::string& earlier) {
      return are_alike(merge.changes.at(earlier), change);
    });
    if (same == distinct.end()) {
      distinct.push_back(name);
    } else {
      change.same_as = *same;
    }
  }
  return distinct.size() == 1;
}

void untie_in_config(Merge& merge, const Ties& ties, const std::string& changed) {
  if (ties.has_unknown_names) {
    fail_unsupported(
        "it changes {}, which is tied to names that the base omits, and which those "
        "are is not known for this model",
        quote(changed), merge_in_peft());
  }
  if (merge.base.is_of_type(kT5Models)) {
    return merge.job.contents.warn(
        "untied", changed,
        say("{} is tied no more, which the config of a T5 model cannot say, since there "
            "tie_word_embeddings also scales the outputs; transformers 5 loads the result "
            "correctly, and older versions tie it again",
            quote(changed)));
  }
  const std::string why = fmt::format("{} is tied no more", quote(changed));
  merge.set_in_config("tie_word_embeddings", "false", why);
  if (merge.base.config.value().find("text_config.tie_word_embeddings") != kAbsent)
    merge.set_in_config("text_config.tie_word_embeddings", "false", why);
}

}  // namespace

void share_replacements(Merge& merge, const Ties& ties) {
  for (const Ties::Group& group : ties.groups) {
    const Shape& old_shape = merge.base.find(group.names[0])->node->view.shape;
    const auto giver = std::ranges::find_if(group.names, [&](const std::string& name) {
      const auto entry = merge.changes.find(name);
      if (entry == merge.changes.end()) return false;
      const Change& change = entry->second;
      return change.original || (change.start.shape != old_shape && !change.stands_alone);
    });
    if (giver == group.names.end()) continue;
    const Change& given = merge.changes.at(*giver);
    const Change shared{given.original.value_or(given.start), true};
    for (const std::string& name : group.names) merge.changes.try_emplace(name, shared);
  }
}

void settle_ties(Merge& merge, const Ties& ties) {
  std::string untied;
  std::vector<const Ties::Group*> kept;
  for (const Ties::Group& group : ties.groups) {
    if (!is_changed(merge, group)) {
      kept.push_back(&group);
      continue;
    }
    const std::string& changed =
        *std::find_if(group.names.rbegin(), group.names.rend(),
                      [&](const std::string& name) { return merge.changes.contains(name); });
    const bool has_hidden_names = group.follows_config && ties.has_unknown_names;
    if (link_alike(merge, group) && !(has_hidden_names && group.names.size() == 1)) {
      kept.push_back(&group);
    } else if (group.follows_config) {
      untied = changed;
    }
  }
  if (!untied.empty()) untie_in_config(merge, ties, untied);
  for (const Ties::Group* group : kept) {
    for (const std::string& name : group->names) {
      if (merge.base.find(name)->origin != Place::Origin::omitted) continue;
      // One setting makes all those ties, so the file now needs each of their names.
      if (group->follows_config && !untied.empty()) {
        change_of(merge, name);
      } else {
        merge.changes.erase(name);
      }
    }
  }
}

}  // namespace ckpt::lora

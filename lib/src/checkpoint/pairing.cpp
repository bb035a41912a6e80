#include "checkpoint/pairing.h"

#include <algorithm>
#include <optional>
#include <unordered_map>

#include "base/text.h"
#include "formats/common/kept_traits.h"
#include "formats/gguf/gathering.h"
#include "formats/registry.h"
#include "model/facts/digest.h"

namespace ckpt {
namespace {

/// The facts of a checkpoint by the hash of their names: a million names would not fit the bound.
class FactIndex {
 public:
  FactIndex(const Contents& contents, KeyLabels labels) {
    for_each_fact(
        contents,
        [&](const std::string& name, const Fact& fact) {
          const auto position = static_cast<std::uint32_t>(entries_.size());
          entries_.push_back({digest_of(name), position, fact.value});
          if (fact.value == kAbsent) texts_.emplace(position, fact.text);
        },
        labels);
    taken_.resize(entries_.size());
    std::sort(entries_.begin(), entries_.end(), [](const Entry& a, const Entry& b) {
      return std::pair(a.hash, a.position) < std::pair(b.hash, b.position);
    });
  }

  /// The value or text of the first fact of that name that was not taken before.
  std::optional<Fact> take(const std::string& name) {
    const Digest hash = digest_of(name);
    const auto entry =
        std::partition_point(entries_.begin(), entries_.end(), [&](const Entry& each) {
          return each.hash < hash || (each.hash == hash && taken_[each.position]);
        });
    if (entry == entries_.end() || entry->hash != hash) return std::nullopt;
    taken_[entry->position] = true;
    ++taken_count_;
    if (entry->value != kAbsent) return Fact{.value = entry->value};
    return Fact{.text = texts_.at(entry->position)};
  }

  bool was_taken(std::size_t position) const { return taken_[position]; }
  bool is_all_taken() const { return taken_count_ == entries_.size(); }

 private:
  struct Entry {
    Digest hash;
    std::uint32_t position;
    Value value;
  };

  std::vector<Entry> entries_;
  std::unordered_map<std::uint32_t, std::string> texts_;
  std::vector<bool> taken_;
  std::size_t taken_count_ = 0;
};

// A subclass of dict, list or tuple, which is equal to the plain container with the same items.
bool is_container_subclass(const Graph& graph, Value object) {
  return graph.part(object, Part::list_items) != kAbsent ||
         graph.part(object, Part::dict_items) != kAbsent ||
         (graph.flavor(object) == Flavor::new_object && graph.part(object, Part::state) == kAbsent);
}

// A flattened side has only the positions of its keys.
KeyLabels labels_for(const Contents& first, const Contents& second) {
  const auto is_key = [](Trait trait, Value) { return trait == Trait::key; };
  return any_trait(first, is_key) && any_trait(second, is_key) ? KeyLabels::by_content
                                                               : KeyLabels::by_position;
}

/// Judges the facts that `own` has and `other` lacks.
class OneSidedFacts {
 public:
  OneSidedFacts(const Contents& own, const Contents& other, std::vector<Warning>& warnings)
      : own_(own), other_(other), warnings_(warnings) {}

  /// Whether it is a difference. If the other could not have it, it is noted for a warning instead.
  bool counts(const std::string& name, const Fact& fact) {
    if (fact.trait == Trait::object_class && is_container_subclass(own_.graph, fact.owner))
      return false;
    if (!other_.format.empty() &&
        is_unwanted_array(own_, fact.value, format_named(other_.format))) {
      warnings_.push_back(
          {"not-compared", name,
           fmt::format("{} is not compared: it is no array of numbers, and {} cannot hold it",
                       quote(name), other_.format)});
      unwanted_details_ = name + "#details";
      return false;
    }
    if (!unwanted_details_.empty() && name.starts_with(unwanted_details_)) return false;
    // A key that one side lacks is reported by its value.
    if (could_have_trait(other_, own_.graph, fact.trait, fact.owner))
      return fact.trait != Trait::key_type;
    passed_over_.add(fact.trait, name);
    return false;
  }

  void warn_of_passed_over() const {
    passed_over_.warn(warnings_, "not-compared", [&](std::string_view what) {
      return fmt::format("not compared, since only {} has {}",
                         own_.path.empty() ? "one side" : quote(own_.path), what);
    });
  }

 private:
  const Contents& own_;
  const Contents& other_;
  std::vector<Warning>& warnings_;
  TraitTally passed_over_;
  std::string unwanted_details_;
};

}  // namespace

std::optional<Contents> with_keys_back(const Contents& own, const Contents& other) {
  if (!gguf::has_keys_aside(own) || gguf::has_keys_aside(other) || other.format.empty() ||
      !format_named(other.format).abilities.holds_key_table)
    return std::nullopt;
  std::vector<Warning> ignored;
  return gguf::with_gathered_keys(own, ignored);
}

void pair_facts(const Contents& first, const Contents& second, const PairVisitors& visit,
                std::vector<Warning>& warnings) {
  const KeyLabels labels = labels_for(first, second);
  FactIndex index(second, labels);
  OneSidedFacts of_first(first, second, warnings);
  const FactVisitor look_up = [&](const std::string& name, const Fact& fact) {
    if (const std::optional<Fact> found = index.take(name)) {
      visit.both(name, fact, *found);
    } else if (of_first.counts(name, fact)) {
      visit.only_first(name, fact);
    }
  };
  for_each_fact(first, look_up, labels);
  of_first.warn_of_passed_over();
  if (index.is_all_taken()) return;

  OneSidedFacts of_second(second, first, warnings);
  std::size_t position = 0;
  const FactVisitor visit_left = [&](const std::string& name, const Fact& fact) {
    if (!index.was_taken(position++) && of_second.counts(name, fact)) visit.only_second(name, fact);
  };
  for_each_fact(second, visit_left, labels);
  of_second.warn_of_passed_over();
}

}  // namespace ckpt

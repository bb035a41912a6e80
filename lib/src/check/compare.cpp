#include "check/compare.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "base/error.h"
#include "base/text.h"
#include "check/compare_data.h"
#include "check/compare_surroundings.h"
#include "checkpoint/descriptions.h"
#include "checkpoint/findings.h"
#include "formats/common/kept_traits.h"
#include "formats/registry.h"
#include "model/facts/digest.h"
#include "model/outsized.h"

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
KeyLabels labels_for(const Contents& expected, const Contents& actual) {
  const auto is_key = [](Trait trait, Value) { return trait == Trait::key; };
  return any_trait(expected, is_key) && any_trait(actual, is_key) ? KeyLabels::by_content
                                                                  : KeyLabels::by_position;
}

class Comparison {
 public:
  Comparison(const Contents& expected, const Contents& actual, std::optional<Tolerance> tolerance,
             const Runtime& runtime)
      : expected_(expected), actual_(actual), tolerance_(tolerance), runtime_(runtime) {}

  VerifyReport run() && {
    match_names();
    compare_surroundings(expected_, actual_, report_);
    const std::vector<PairOutcome> outcomes = compare_data(pairs_, tolerance_, runtime_);
    for (std::size_t i = 0; i < pairs_.size(); ++i) {
      if (!outcomes[i].damage.empty()) {
        report_.findings.push_back({"damaged", pairs_[i].name, outcomes[i].damage});
      } else if (outcomes[i].difference.mismatched > 0) {
        report_.findings.push_back(value_finding(pairs_[i], outcomes[i].difference));
        // A transposition changes nearly every element, which spares most tensors a second look.
        if (outcomes[i].difference.mismatched > 1) suspect_transposition(pairs_[i]);
      }
    }
    hint_at_transpositions();
    hint_at_prefixes(report_.findings);
    return std::move(report_);
  }

 private:
  void match_names() {
    const KeyLabels labels = labels_for(expected_, actual_);
    FactIndex index(actual_, labels);
    TraitTally only_expected;
    const FactVisitor look_up = [&](const std::string& name, const Fact& wanted) {
      const std::optional<Fact> found = index.take(name);
      if (!found) {
        if (counts(name, wanted, expected_, actual_, only_expected))
          report_.findings.push_back(missing_finding(name));
        return;
      }
      if (wanted.trait == Trait::none) ++report_.compared;
      const bool tensors = expected_.graph.is(wanted.value, Kind::tensor) &&
                           actual_.graph.is(found->value, Kind::tensor);
      tensors ? compare_tensors(name, wanted, found->value) : compare_values(name, wanted, *found);
    };
    for_each_fact(expected_, look_up, labels);
    warn_of_one_sided(only_expected, expected_);
    if (index.is_all_taken()) return;

    TraitTally only_actual;
    std::size_t position = 0;
    const FactVisitor report_left = [&](const std::string& name, const Fact& fact) {
      if (!index.was_taken(position++) && counts(name, fact, actual_, expected_, only_actual))
        report_.findings.push_back(unexpected_finding(name));
    };
    for_each_fact(actual_, report_left, labels);
    warn_of_one_sided(only_actual, actual_);
  }

  // Whether a fact that only one side has is a difference. If the other could not have it, it is
  // noted for a warning instead.
  bool counts(const std::string& name, const Fact& fact, const Contents& own, const Contents& other,
              TraitTally& passed_over) {
    if (fact.trait == Trait::object_class && is_container_subclass(own.graph, fact.owner))
      return false;
    if (!other.format.empty() && is_unwanted_array(own, fact.value, format_named(other.format))) {
      report_.warnings.push_back(
          {"not-compared", name,
           fmt::format("{} is not compared: it is no array of numbers, and {} cannot hold it",
                       quote(name), other.format)});
      unwanted_details_ = name + "#details";
      return false;
    }
    if (!unwanted_details_.empty() && name.starts_with(unwanted_details_)) return false;
    if (could_have_trait(other, own.graph, fact.trait, fact.owner)) return true;
    passed_over.add(fact.trait, name);
    return false;
  }

  void warn_of_one_sided(const TraitTally& tally, const Contents& side) {
    tally.warn(report_.warnings, "not-compared", [&](std::string_view what) {
      return fmt::format("not compared, since only {} has {}",
                         side.path.empty() ? "one side" : quote(side.path), what);
    });
  }

  void compare_tensors(const std::string& name, const Fact& wanted, Value found) {
    const TensorNode& expected = expected_.graph.tensor(wanted.value);
    const TensorNode& actual = actual_.graph.tensor(found);
    TensorPair pair{name, expected.view, actual.view};
    const std::size_t before = report_.findings.size();
    const bool alike =
        compare_facts(name, facts_of(expected_.graph, wanted.value), facts_of(actual_.graph, found),
                      tolerance_.has_value(), report_.findings);
    if (!pair.expected.storage || !pair.actual.storage) return;
    if (wanted.trait == Trait::attachment && !alike) {
      report_.findings.back() = {
          "value", name,
          fmt::format("it has {}, not {}", count_of(byte_size(actual.view), "byte"),
                      byte_size(expected.view))};
    } else if (alike) {
      if (expected.outsized || actual.outsized)
        in_tensor(name, [&] { cut_repeats(expected, actual, pair); });
      if (wanted.trait == Trait::none) report_.total_bytes += byte_size(actual.view);
      pairs_.push_back(std::move(pair));
    } else if (report_.findings.size() == before + 1 && report_.findings.back().kind == "shape" &&
               !expected.outsized && !actual.outsized) {
      suspect_transposition(pair);
    }
  }

  // One that is stored in full is worth reading in full, and sets the measure for the other.
  static void cut_repeats(const TensorNode& expected, const TensorNode& actual, TensorPair& pair) {
    if (!expected.outsized || !actual.outsized) return;
    pair.expected = without_repeats(expected);
    pair.actual = without_repeats(actual);
    if (pair.expected.shape != pair.actual.shape) require_readable(expected);
  }

  void compare_values(const std::string& name, const Fact& wanted, const Fact& found) {
    const Graph& a = expected_.graph;
    const Graph& b = actual_.graph;
    if (a.is(wanted.value, Kind::tensor) || b.is(found.value, Kind::tensor)) {
      return report_.findings.push_back(
          {"dtype", name,
           fmt::format("it is of type {}, not {}", type_name(b, found.value),
                       type_name(a, wanted.value))});
    }
    if (wanted.text == found.text && digest_of(a, wanted.value) == digest_of(b, found.value))
      return;
    std::optional<double> error;
    if (a.is(wanted.value, Kind::real) && b.is(found.value, Kind::real)) {
      error = std::abs(b.real(found.value) - a.real(wanted.value));
      if (tolerance_ && std::isfinite(*error) &&
          *error <= tolerance_->absolute + tolerance_->relative * std::abs(a.real(wanted.value)))
        return;
    }
    const auto shown = [](const Graph& graph, const Fact& fact) {
      return fact.value == kAbsent ? printable(fact.text) : brief_text(graph, fact.value);
    };
    Finding& finding = report_.findings.emplace_back(make_finding(
        "value", name,
        wanted.trait == Trait::code ? say("the TorchScript code differs",
                                          with({Option::tensors_only}, "compares just the weights"))
                                    : say("it is {}, not {}", shown(b, found), shown(a, wanted))));
    finding.mismatched = 1;
    finding.max_abs = error;
  }

  // About the latest finding.
  void suspect_transposition(const TensorPair& pair) {
    if (pair.expected.shape.size() != 2 || !is_numeric(pair.expected.dtype)) return;
    Tensor flipped = transposed(pair.expected);
    if (flipped.shape != pair.actual.shape || !first_rows_agree(flipped, pair.actual)) return;
    suspects_.push_back({pair.name, std::move(flipped), pair.actual});
    suspect_findings_.push_back(report_.findings.size() - 1);
  }

  bool first_rows_agree(Tensor expected, Tensor actual) const {
    expected.shape = actual.shape = {std::min<std::int64_t>(actual.shape[0], 1),
                                     std::min<std::int64_t>(actual.shape[1], 64)};
    return compare_data({{"", expected, actual}}, tolerance_, {.threads = 1})[0]
               .difference.mismatched == 0;
  }

  void hint_at_transpositions() {
    if (suspects_.empty()) return;
    const std::vector<PairOutcome> outcomes = compare_data(suspects_, tolerance_, runtime_);
    for (std::size_t i = 0; i < suspects_.size(); ++i) {
      if (outcomes[i].difference.mismatched > 0 || !outcomes[i].damage.empty()) continue;
      set_hint(report_.findings[suspect_findings_[i]],
               say("it equals the transpose of the expected tensor",
                   Remedy{"try", {Option::transpose, Option::preset}, ""}));
    }
  }

  const Contents& expected_;
  const Contents& actual_;
  std::optional<Tolerance> tolerance_;
  const Runtime& runtime_;
  VerifyReport report_;
  std::string unwanted_details_;
  std::vector<TensorPair> pairs_;
  std::vector<TensorPair> suspects_;
  std::vector<std::size_t> suspect_findings_;
};

}  // namespace

VerifyReport compare(const Contents& expected, const Contents& actual,
                     std::optional<Tolerance> tolerance, const Runtime& runtime) {
  return Comparison(expected, actual, tolerance, runtime).run();
}

}  // namespace ckpt

#include "check/compare.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "check/compare_data.h"
#include "check/compare_surroundings.h"
#include "checkpoint/descriptions.h"
#include "checkpoint/findings.h"
#include "checkpoint/pairing.h"
#include "model/facts/digest.h"
#include "model/facts/key_table.h"
#include "model/outsized.h"
#include "sources/quantized/block_types.h"

namespace ckpt {
namespace {

bool has_floats(const Graph& graph, Value tensor) {
  const BlockType* blocks = block_type_of(graph, tensor);
  if (blocks != nullptr) return blocks->coding != BlockCoding::none;
  const TensorNode& node = graph.tensor(tensor);
  return node.layout == Layout::dense && !node.outsized &&
         family(node.view.dtype) == Family::floating;
}

class Comparison {
 public:
  Comparison(const Contents& expected, const Contents& actual, std::optional<Tolerance> tolerance,
             const Runtime& runtime)
      : expected_(expected),
        actual_(actual),
        tolerance_(tolerance),
        runtime_(runtime),
        has_key_tables_(key_table_of(expected) != kAbsent || key_table_of(actual) != kAbsent) {}

  VerifyReport run() && {
    match_names();
    for (const auto& [array, items] : differing_items_) {
      if (items.further == 0) continue;
      report_.findings[items.finding].message +=
          fmt::format("; and {} more in {}", items.further, quote(array));
    }
    compare_surroundings(expected_, actual_, report_);
    const std::vector<PairOutcome> outcomes = compare_data(pairs_, tolerance_, runtime_);
    for (std::size_t i = 0; i < pairs_.size(); ++i) {
      if (!outcomes[i].damage.empty()) {
        report_.findings.push_back({"damaged", pairs_[i].name, outcomes[i].damage});
      } else if (outcomes[i].difference.mismatched > 0) {
        report_.findings.push_back(
            blocks_.contains(i) ? block_finding(pairs_[i], *blocks_.at(i), outcomes[i].difference)
                                : value_finding(pairs_[i], outcomes[i].difference));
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
    const auto both = [&](const std::string& name, const Fact& wanted, const Fact& found) {
      if (wanted.trait == Trait::none) ++report_.compared;
      const bool tensors = expected_.graph.is(wanted.value, Kind::tensor) &&
                           actual_.graph.is(found.value, Kind::tensor);
      tensors ? compare_tensors(name, wanted, found.value) : compare_values(name, wanted, found);
    };
    pair_facts(expected_, actual_,
               {both, [&](const auto& name, auto&) { report_leaf(missing_finding(name)); },
                [&](const auto& name, auto&) { report_leaf(unexpected_finding(name)); }},
               report_.warnings);
  }

  // Two vocabularies differ in nearly every token, so each array of a key table gets one finding.
  void report_leaf(Finding finding) {
    const std::string_view array = without_item_number(finding.name);
    if (has_key_tables_ && array != finding.name) {
      const auto [items, is_first] =
          differing_items_.try_emplace(std::string(array), DifferingItems{report_.findings.size()});
      if (!is_first) return void(++items->second.further);
    }
    report_.findings.push_back(std::move(finding));
  }

  void compare_tensors(const std::string& name, const Fact& wanted, Value found) {
    const TensorNode& expected = expected_.graph.tensor(wanted.value);
    const TensorNode& actual = actual_.graph.tensor(found);
    TensorPair pair{name, expected.view, actual.view};
    const TensorFacts expected_facts = facts_of(expected_.graph, wanted.value);
    TensorFacts actual_facts = facts_of(actual_.graph, found);
    const BlockType* blocks = block_type_of(expected_.graph, wanted.value);
    // A tolerance is about values, whatever they are stored as.
    if (tolerance_ && (blocks != nullptr || actual.layout == Layout::blocks) &&
        has_floats(expected_.graph, wanted.value) && has_floats(actual_.graph, found)) {
      pair.expected = numbers_of(expected_.graph, wanted.value).value();
      pair.actual = numbers_of(actual_.graph, found).value();
      actual_facts.dtype = expected_facts.dtype;
      actual_facts.layout = expected_facts.layout;
      blocks = nullptr;
    }
    const std::size_t before = report_.findings.size();
    const bool alike =
        compare_facts(name, expected_facts, actual_facts, tolerance_.has_value(), report_.findings);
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
      if (blocks != nullptr) blocks_.emplace(pairs_.size(), blocks);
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
    Finding finding = make_finding(
        "value", name,
        wanted.trait == Trait::code ? say("the TorchScript code differs",
                                          with({Option::tensors_only}, "compares just the weights"))
                                    : say("it is {}, not {}", shown(b, found), shown(a, wanted)));
    finding.mismatched = 1;
    finding.max_abs = error;
    report_leaf(std::move(finding));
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

  struct DifferingItems {
    std::size_t finding = 0;
    std::uint64_t further = 0;
  };

  const Contents& expected_;
  const Contents& actual_;
  std::optional<Tolerance> tolerance_;
  const Runtime& runtime_;
  bool has_key_tables_;
  VerifyReport report_;
  std::map<std::string, DifferingItems> differing_items_;
  std::map<std::size_t, const BlockType*> blocks_;  // The pairs whose blocks are compared as bytes.
  std::vector<TensorPair> pairs_;
  std::vector<TensorPair> suspects_;
  std::vector<std::size_t> suspect_findings_;
};

}  // namespace

VerifyReport compare(const Contents& expected, const Contents& actual,
                     std::optional<Tolerance> tolerance, const Runtime& runtime) {
  const std::optional<Contents> whole = with_keys_back(expected, actual);
  return Comparison(whole ? *whole : expected, actual, tolerance, runtime).run();
}

}  // namespace ckpt

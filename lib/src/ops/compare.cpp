#include "ops/compare.h"

#include <xxhash.h>

#include <algorithm>
#include <cmath>

#include "io/crew.h"
#include "kernels/difference.h"
#include "model/bytes.h"
#include "model/error.h"
#include "model/names.h"
#include "model/text.h"
#include "ops/chunks.h"
#include "ops/descriptions.h"
#include "ops/findings.h"

namespace ckpt {
namespace {

void walk_with_details(const Contents& contents, NameVisitor visit) {
  in_file(contents.path, [&] {
    walk(contents.graph, contents.root, {.leaf = std::move(visit), .details = true});
  });
}

/// The leaves of a checkpoint by the hash of their names: a million names would not fit the bound.
class LeafIndex {
 public:
  explicit LeafIndex(const Contents& contents) {
    walk_with_details(contents, [&](const std::string& name, Value value) {
      leaves_.push_back({hash_of(name), static_cast<std::uint32_t>(leaves_.size()), value});
    });
    taken_.resize(leaves_.size());
    std::sort(leaves_.begin(), leaves_.end(), [](const Leaf& a, const Leaf& b) {
      return std::pair(a.hash, a.position) < std::pair(b.hash, b.position);
    });
  }

  /// The first leaf of that name that was not taken before.
  Value take(const std::string& name) {
    const Hash hash = hash_of(name);
    const auto leaf = std::partition_point(leaves_.begin(), leaves_.end(), [&](const Leaf& each) {
      return each.hash < hash || (each.hash == hash && taken_[each.position]);
    });
    if (leaf == leaves_.end() || leaf->hash != hash) return kAbsent;
    taken_[leaf->position] = true;
    return leaf->value;
  }

  bool was_taken(std::size_t position) const { return taken_[position]; }

 private:
  using Hash = std::pair<std::uint64_t, std::uint64_t>;
  struct Leaf {
    Hash hash;
    std::uint32_t position;
    Value value;
  };

  static Hash hash_of(const std::string& name) {
    const XXH128_hash_t hash = XXH3_128bits(name.data(), name.size());
    return {hash.high64, hash.low64};
  }

  std::vector<Leaf> leaves_;
  std::vector<bool> taken_;
};

struct Pair {
  std::string name;
  Tensor expected;
  Tensor actual;
};

struct Outcome {
  Difference difference;
  std::string damage;

  static auto fields(auto& self) { return std::tie(self.difference, self.damage); }
};

std::vector<Outcome> compare_here(const std::vector<Pair>& pairs,
                                  std::optional<Tolerance> tolerance, const Runtime& runtime) {
  Chunks chunks(runtime, 2);
  std::vector<std::pair<DenseTensor, DenseTensor>> sides;
  sides.reserve(pairs.size());
  for (const Pair& pair : pairs) {
    const auto& [expected, actual] = sides.emplace_back(pair.expected, pair.actual);
    chunks.add(expected.bytes->size() / item_size(expected.dtype),
               std::max(item_size(expected.dtype), item_size(actual.dtype)),
               expected.contiguous && actual.contiguous);
  }
  Progress progress(runtime, "comparing", chunks.total_bytes());
  const auto compare_chunk = [&](std::size_t task, unsigned worker) {
    const Chunk chunk = chunks[task];
    const DenseTensor& expected = sides[chunk.tensor].first;
    const DenseTensor& actual = sides[chunk.tensor].second;
    Outcome outcome;
    outcome.damage = damage_in([&] {
      chunks.for_each_part(
          chunk, worker, expected, actual, [&](const Chunk& part, auto first, auto second) {
            const ElementRun wanted{expected.dtype, first.data()};
            const ElementRun found{actual.dtype, second.data()};
            outcome.difference.merge(tolerance && is_inexact(expected.dtype)
                                         ? compare_within(wanted, found, part.count,
                                                          tolerance->absolute, tolerance->relative)
                                         : compare_bits(wanted, found, part.count),
                                     part.first);
          });
    });
    progress.advance(chunk.count * std::max(item_size(expected.dtype), item_size(actual.dtype)));
    return outcome;
  };
  std::vector<Outcome> outcomes(pairs.size());
  parallel_fold<Outcome>(runtime, chunks.size(), compare_chunk,
                         [&](std::size_t task, const Outcome& outcome) {
                           Outcome& total = outcomes[chunks[task].tensor];
                           total.difference.merge(outcome.difference, 0);
                           if (total.damage.empty()) total.damage = outcome.damage;
                         });
  return outcomes;
}

std::vector<Outcome> compare_data(const std::vector<Pair>& pairs,
                                  std::optional<Tolerance> tolerance, const Runtime& runtime) {
  return share_out(
      runtime, "compare", pairs, [](const Pair& pair) { return byte_size(pair.actual); },
      [&](const std::vector<Pair>& own) { return compare_here(own, tolerance, runtime); });
}

Finding value_finding(const Pair& pair, const Difference& difference) {
  const bool packed = bit_width(pair.expected.dtype) < 8;
  const Shape shape =
      packed ? Shape{static_cast<std::int64_t>(byte_size(pair.expected))} : pair.expected.shape;
  Finding finding{"value",
                  pair.name,
                  {},
                  {},
                  difference.mismatched,
                  difference.max_abs,
                  unravel(difference.first, shape),
                  unravel(difference.worst, shape)};
  finding.message =
      fmt::format("{} of {} {} {}, first at index {}; the largest error is {:.6g}",
                  difference.mismatched, element_count(shape), packed ? "bytes" : "elements",
                  difference.mismatched == 1 ? "differs" : "differ",
                  format_shape(unravel(difference.first, shape)), difference.max_abs);
  if (difference.worst != difference.first)
    finding.message += ", at " + format_shape(unravel(difference.worst, shape));
  return finding;
}

class Comparison {
 public:
  Comparison(const Contents& expected, const Contents& actual, std::optional<Tolerance> tolerance,
             const Runtime& runtime)
      : expected_(expected), actual_(actual), tolerance_(tolerance), runtime_(runtime) {}

  VerifyReport run() && {
    match_names();
    const std::vector<Outcome> outcomes = compare_data(pairs_, tolerance_, runtime_);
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
    LeafIndex index(actual_);
    walk_with_details(expected_, [&](const std::string& name, Value wanted) {
      const Value found = index.take(name);
      if (found == kAbsent) return report_.findings.push_back(missing_finding(name));
      ++report_.compared;
      const bool tensors =
          expected_.graph.is(wanted, Kind::tensor) && actual_.graph.is(found, Kind::tensor);
      tensors ? compare_tensors(name, wanted, found) : compare_values(name, wanted, found);
    });
    std::size_t position = 0;
    walk_with_details(actual_, [&](const std::string& name, Value) {
      if (!index.was_taken(position++)) report_.findings.push_back(unexpected_finding(name));
    });
  }

  void compare_tensors(const std::string& name, Value wanted, Value found) {
    Pair pair{name, expected_.graph.tensor(wanted).view, actual_.graph.tensor(found).view};
    const std::size_t before = report_.findings.size();
    const bool alike =
        compare_facts(name, facts_of(expected_.graph, wanted), facts_of(actual_.graph, found),
                      tolerance_.has_value(), report_.findings);
    if (!pair.expected.storage || !pair.actual.storage) return;
    if (alike) {
      report_.total_bytes += byte_size(pair.actual);
      pairs_.push_back(std::move(pair));
    } else if (report_.findings.size() == before + 1 && report_.findings.back().kind == "shape") {
      suspect_transposition(pair);
    }
  }

  void compare_values(const std::string& name, Value wanted, Value found) {
    const Graph& a = expected_.graph;
    const Graph& b = actual_.graph;
    if (a.is(wanted, Kind::tensor) || b.is(found, Kind::tensor)) {
      return report_.findings.push_back(
          {"dtype", name,
           fmt::format("it is of type {}, not {}", type_name(b, found), type_name(a, wanted))});
    }
    const std::string wanted_text = canonical_text(a, wanted);
    const std::string found_text = canonical_text(b, found);
    if (wanted_text == found_text) return;
    constexpr std::size_t kLongest = 80;
    Finding finding{"value",
                    name,
                    printable(fmt::format("it is {}, not {}", found_text.substr(0, kLongest),
                                          wanted_text.substr(0, kLongest))),
                    {},
                    1};
    if (a.is(wanted, Kind::real) && b.is(found, Kind::real)) {
      const double error = finding.max_abs.emplace(std::abs(b.real(found) - a.real(wanted)));
      if (tolerance_ && std::isfinite(error) &&
          error <= tolerance_->absolute + tolerance_->relative * std::abs(a.real(wanted)))
        return;
    }
    report_.findings.push_back(std::move(finding));
  }

  // About the latest finding.
  void suspect_transposition(const Pair& pair) {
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
    const std::vector<Outcome> outcomes = compare_data(suspects_, tolerance_, runtime_);
    for (std::size_t i = 0; i < suspects_.size(); ++i) {
      if (outcomes[i].difference.mismatched > 0 || !outcomes[i].damage.empty()) continue;
      report_.findings[suspect_findings_[i]].hint =
          "it equals the transpose of the expected tensor; try --transpose or --preset";
    }
  }

  const Contents& expected_;
  const Contents& actual_;
  std::optional<Tolerance> tolerance_;
  const Runtime& runtime_;
  VerifyReport report_;
  std::vector<Pair> pairs_;
  std::vector<Pair> suspects_;
  std::vector<std::size_t> suspect_findings_;
};

}  // namespace

VerifyReport compare(const Contents& expected, const Contents& actual,
                     std::optional<Tolerance> tolerance, const Runtime& runtime) {
  return Comparison(expected, actual, tolerance, runtime).run();
}

}  // namespace ckpt

#include "check/compare_data.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/chunks.h"
#include "runtime/rank_group.h"

namespace ckpt {
namespace {

std::vector<PairOutcome> compare_here(const std::vector<TensorPair>& pairs,
                                      std::optional<Tolerance> tolerance, const Runtime& runtime) {
  std::vector<DenseTensor> all_expected;
  std::vector<DenseTensor> all_actual;
  all_expected.reserve(pairs.size());
  all_actual.reserve(pairs.size());
  for (const TensorPair& pair : pairs) {
    all_expected.emplace_back(pair.expected);
    all_actual.emplace_back(pair.actual);
  }
  const Chunks chunks(runtime, all_expected, all_actual);
  Progress progress(runtime, "comparing", chunks.total_bytes());
  const auto compare_chunk = [&](std::size_t task, unsigned worker) {
    const Chunk chunk = chunks[task];
    const DenseTensor& expected = all_expected[chunk.tensor];
    const DenseTensor& actual = all_actual[chunk.tensor];
    PairOutcome outcome;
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
  std::vector<PairOutcome> outcomes(pairs.size());
  chunks.fold<PairOutcome>(compare_chunk, [&](std::size_t task, const PairOutcome& outcome) {
    PairOutcome& total = outcomes[chunks[task].tensor];
    total.difference.merge(outcome.difference, 0);
    if (total.damage.empty()) total.damage = outcome.damage;
  });
  return outcomes;
}

}  // namespace

std::vector<PairOutcome> compare_data(const std::vector<TensorPair>& pairs,
                                      std::optional<Tolerance> tolerance, const Runtime& runtime) {
  return share_out(
      runtime, "compare", pairs, [](const TensorPair& pair) { return byte_size(pair.actual); },
      [&](const std::vector<TensorPair>& own) { return compare_here(own, tolerance, runtime); });
}

Finding value_finding(const TensorPair& pair, const Difference& difference) {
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

Finding block_finding(const TensorPair& pair, const BlockType& type, const Difference& difference) {
  Shape index = unravel(difference.first, pair.expected.shape);
  index.back() = index.back() / type.bytes * type.elements;
  Finding finding{
      "value", pair.name,
      fmt::format("{} of {} bytes {}, first in the {} block at index {}", difference.mismatched,
                  byte_size(pair.expected), difference.mismatched == 1 ? "differs" : "differ",
                  type.name, format_shape(index))};
  finding.mismatched = difference.mismatched;
  finding.first_index = std::move(index);
  return finding;
}

}  // namespace ckpt

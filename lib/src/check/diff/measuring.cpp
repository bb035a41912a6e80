#include "check/diff/measuring.h"

#include <xxhash.h>
#ifdef CKPT_XXHASH_DISPATCH
#include <xxh_x86dispatch.h>
#endif

#include <algorithm>
#include <map>

#include "base/limits.h"
#include "checkpoint/chunks.h"
#include "model/outsized.h"

namespace ckpt::diffs {
namespace {

// One that is stored in full is worth reading in full, and sets the measure for the other.
std::pair<DenseTensor, DenseTensor> readable_sides(const NodePair& pair) {
  if (!pair.before->outsized || !pair.after->outsized)
    return {DenseTensor(pair.before->view), DenseTensor(pair.after->view)};
  const Tensor before = without_repeats(*pair.before);
  const Tensor after = without_repeats(*pair.after);
  if (before.shape != after.shape) require_readable(*pair.before);
  return {DenseTensor(before), DenseTensor(after)};
}

bool both_hold_numbers(const NodePair& pair) {
  return holds_numbers(*pair.before) && holds_numbers(*pair.after);
}

Digest tie_key(const NodePair& pair) {
  return digest_of(view_key(pair.before->view) + view_key(pair.after->view),
                   both_hold_numbers(pair) ? 1 : 0);
}

struct ChunkSurvey {
  Survey survey;
  std::string first_element;
};

void add_to_digest(const Chunk& part, std::size_t width, std::span<const std::byte> bytes,
                   ChunkSurvey& found) {
  const std::string_view data(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  // Each piece is hashed with its position, so the digests can be summed in any order.
  constexpr std::size_t kPiece = 64 * kKiB;
  for (std::size_t at = 0; at < data.size(); at += kPiece) {
    const XXH128_hash_t hash = XXH3_128bits_withSeed(
        data.data() + at, std::min(kPiece, data.size() - at), part.first * width + at);
    found.survey.digest += {hash.high64, hash.low64};
  }
  if (found.first_element.empty()) found.first_element = data.substr(0, width);
  found.survey.constant = found.survey.constant && data.starts_with(found.first_element) &&
                          data.starts_with(data.substr(width));
}

}  // namespace

bool holds_numbers(const TensorNode& tensor) {
  return tensor.layout == Layout::dense && is_numeric(tensor.view.dtype);
}

bool holds_inexact(const TensorNode& tensor) {
  return holds_numbers(tensor) && is_inexact(tensor.view.dtype);
}

bool are_comparable(const TensorNode& before, const TensorNode& after) {
  return before.view.storage && after.view.storage && before.view.shape == after.view.shape &&
         before.layout == after.layout &&
         (before.view.dtype == after.view.dtype || (holds_numbers(before) && holds_numbers(after)));
}

std::vector<ChangeSums> measure_changes(std::span<const NodePair> pairs, const Runtime& runtime) {
  std::vector<DenseTensor> befores;
  std::vector<DenseTensor> afters;
  std::vector<std::size_t> positions;  // In `pairs`, of those that are read.
  std::vector<std::size_t> first_tie(pairs.size());
  befores.reserve(pairs.size());
  afters.reserve(pairs.size());
  std::map<Digest, std::size_t> seen;
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    first_tie[i] = seen.try_emplace(tie_key(pairs[i]), i).first->second;
    if (first_tie[i] != i) continue;
    auto [before, after] = in_tensor(pairs[i].name, [&] { return readable_sides(pairs[i]); });
    befores.push_back(std::move(before));
    afters.push_back(std::move(after));
    positions.push_back(i);
  }
  seen.clear();

  const Chunks chunks(runtime, befores, afters);
  Progress progress(runtime, "comparing", chunks.total_bytes());
  const auto measure_chunk = [&](std::size_t task, unsigned worker) {
    const Chunk chunk = chunks[task];
    const NodePair& pair = pairs[positions[chunk.tensor]];
    const DenseTensor& before = befores[chunk.tensor];
    const DenseTensor& after = afters[chunk.tensor];
    const bool numbers = both_hold_numbers(pair);
    ChangeSums sums;
    const auto add_part = [&](const Chunk& part, auto first, auto second) {
      if (numbers) {
        add_change({before.dtype, first.data()}, {after.dtype, second.data()}, part.count, sums);
      } else {
        sums.mismatched +=
            count_mismatches(item_size(before.dtype), first.data(), second.data(), part.count);
      }
    };
    in_tensor(pair.name, [&] {
      if (pair.blocks) {
        sums = measure_blocks(*pair.blocks, chunk);
      } else {
        chunks.for_each_part(chunk, worker, before, after, add_part);
      }
    });
    progress.advance(chunk.count * std::max(item_size(before.dtype), item_size(after.dtype)));
    return sums;
  };
  std::vector<ChangeSums> totals(pairs.size());
  chunks.fold<ChangeSums>(measure_chunk, [&](std::size_t task, const ChangeSums& sums) {
    totals[positions[chunks[task].tensor]] += sums;
  });
  for (std::size_t i = 0; i < pairs.size(); ++i) totals[i] = totals[first_tie[i]];
  return totals;
}

std::vector<Survey> survey_tensors(std::span<const NamedNode> tensors, bool digests,
                                   const Runtime& runtime) {
  if (tensors.empty()) return {};
  std::vector<DenseTensor> dense;
  dense.reserve(tensors.size());
  for (const NamedNode& tensor : tensors)
    dense.emplace_back(in_tensor(tensor.name, [&] { return without_repeats(*tensor.node); }));
  const Chunks chunks(runtime, dense);
  Progress progress(runtime, "reading", chunks.total_bytes());
  const auto survey_chunk = [&](std::size_t task, unsigned worker) {
    const Chunk chunk = chunks[task];
    const DenseTensor& tensor = dense[chunk.tensor];
    const NamedNode& named = tensors[chunk.tensor];
    const bool numbers = named.needs_sums && holds_numbers(*named.node);
    ChunkSurvey found;
    const auto add_part = [&](const Chunk& part, std::span<const std::byte> data) {
      const ElementRun run{tensor.dtype, data.data()};
      if (digests) add_to_digest(part, item_size(tensor.dtype), data, found);
      if (numbers) add_change(run, run, part.count, found.survey.sums);
    };
    in_tensor(named.name, [&] { chunks.for_each_part(chunk, worker, tensor, add_part); });
    progress.advance(chunk.count * item_size(tensor.dtype));
    return found;
  };
  std::vector<Survey> totals(tensors.size());
  std::string first_element;
  chunks.fold<ChunkSurvey>(survey_chunk, [&](std::size_t task, const ChunkSurvey& found) {
    const Chunk chunk = chunks[task];
    if (chunk.first == 0) first_element = found.first_element;
    Survey& total = totals[chunk.tensor];
    total.sums += found.survey.sums;
    total.digest += found.survey.digest;
    total.constant =
        total.constant && found.survey.constant && found.first_element == first_element;
  });
  return totals;
}

}  // namespace ckpt::diffs

#include "check/diff/update.h"

#include <cmath>
#include <unordered_map>

#include "base/error.h"
#include "check/diff/measuring.h"
#include "check/scan.h"
#include "checkpoint/descriptions.h"
#include "checkpoint/integrity.h"
#include "runtime/job.h"

namespace ckpt::diffs {
namespace {

// NaN is larger than any number.
bool is_larger_change(double relative, double other) {
  return !std::isnan(other) && !(relative <= other);
}

}  // namespace

void measure_update(const Contents* previous, const Contents& checkpoint, const Runtime& runtime,
                    commands::ScannedCheckpoint& scanned) {
  const JobScope scope(runtime);
  require_finished_and_typed(checkpoint);
  Decodings decodings;
  std::unordered_map<std::string, const TensorNode*> earlier;
  if (previous != nullptr) {
    for (Named& tensor : tensors_with_details(previous->graph, previous->root))
      earlier.emplace(std::move(tensor.name), &decodings.numbers(previous->graph, tensor.value));
  }
  std::vector<NodePair> pairs;
  std::vector<NamedNode> others;
  std::vector<bool> is_paired;  // In the checkpoint's order.
  for (Named& tensor : tensors_with_details(checkpoint.graph, checkpoint.root)) {
    const TensorNode& node = decodings.numbers(checkpoint.graph, tensor.value);
    if (node.layout == Layout::untyped) {
      fail_at(ErrorKind::usage, say("its dtype is unknown", describe_with_spec()), checkpoint.path,
              tensor.name);
    }
    if (node.layout == Layout::blocks) {
      fail_at(
          ErrorKind::unsupported,
          say("ckpt does not dequantize {}", block_type_of(checkpoint.graph, tensor.value)->name,
              with({Option::exclude}, "leaves it out")),
          checkpoint.path, tensor.name);
    }
    if (!holds_inexact(node)) continue;
    const auto twin = earlier.find(tensor.name);
    is_paired.push_back(twin != earlier.end() && holds_inexact(*twin->second) &&
                        are_comparable(*twin->second, node));
    if (is_paired.back()) {
      pairs.push_back({std::move(tensor.name), twin->second, &node});
    } else {
      others.push_back({std::move(tensor.name), &node});
    }
  }
  const std::vector<ChangeSums> changes = measure_changes(pairs, runtime);
  const std::vector<Survey> surveys = survey_tensors(others, false, runtime);
  require_checksums(checkpoint, runtime);

  ChangeSums all;
  ChangeSums update;
  double largest = 0;
  std::size_t pair = 0;
  std::size_t other = 0;
  for (const bool paired : is_paired) {
    const std::string& name = paired ? pairs[pair].name : others[other].name;
    const ChangeSums& sums = paired ? changes[pair++] : surveys[other++].sums;
    if (all.non_finite_after == 0 && sums.non_finite_after > 0) scanned.first_non_finite = name;
    all += sums;
    if (!paired) continue;
    update += sums;
    if (!is_larger_change(sums.relative(), largest)) continue;
    largest = sums.relative();
    scanned.most_changed = name;
  }
  scanned.norm = static_cast<double>(std::sqrt(all.after));
  scanned.non_finite = all.non_finite_after;
  if (!pairs.empty()) scanned.relative = update.relative();
}

}  // namespace ckpt::diffs

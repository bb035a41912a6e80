#include "transform/recipe/planner.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "sources/basic.h"
#include "sources/checksummed.h"
#include "transform/recipe/operations.h"
#include "transform/steps.h"

namespace ckpt {
namespace {

// Each needs buffers in every thread that reads through it.
constexpr unsigned kMostLayers = 24;

void require_equal_copy(const Workspace& workspace, const RecipeValue& original,
                        const RecipeValue& copy) {
  const Tensor& one = original.tensor;
  const Tensor& other = copy.tensor;
  if (one.storage && view_key(one) == view_key(other)) return;
  workspace.require_plain_elements(original);
  workspace.require_plain_elements(copy);
  if (have_same_data(one, other)) return;
  // Otherwise damage would pass for a change.
  for (const Tensor* tensor : {&one, &other}) {
    for (const ChecksummedSource* record : records_behind(*tensor)) record->check();
  }
  fail_usage("{} is no longer equal to {}, so dropping it would lose it", quote(copy.name),
             quote(original.name));
}

}  // namespace

std::vector<Replacement> StepPlanner::plan(const RecipeStep& step) {
  std::vector<StepMatch> matches = find_matches(step, workspace_.values());
  const auto is_cast = [&](const StepMatch& match) {
    return cast_applies({step.dtype, "*"}, workspace_.values()[match.takes[0]].tensor.dtype);
  };
  if (step.kind == StepKind::cast && std::ranges::none_of(matches, is_cast)) return {};
  std::vector<Replacement> replacements;
  replacements.reserve(matches.size());
  for (StepMatch& match : matches) replacements.push_back({match.takes, results_of(step, match)});
  return replacements;
}

std::vector<RecipeValue> StepPlanner::results_of(const RecipeStep& step, StepMatch& match) {
  if (step.kind == StepKind::drop) return {};
  std::vector<const RecipeValue*> taken;
  taken.reserve(match.takes.size());
  for (const std::size_t position : match.takes) taken.push_back(&workspace_.values()[position]);
  RecipeValue model = *taken[0];
  if (step.kind == StepKind::drop_copy) {
    require_equal_copy(workspace_, model, *taken[1]);
    return {model};
  }
  for (const RecipeValue* each : taken) {
    model.layers = std::max(model.layers, each->layers);
    model.is_tied &= each->is_tied;
  }
  std::vector<RecipeValue> results;
  if (step.kind == StepKind::copy) {
    model.is_tied = true;
    results.push_back(model);
  }
  model.is_new |= parts_or_joins(step.kind);
  const bool computes = touches_elements(step.kind);
  if (computes && ++model.layers > kMostLayers) {
    fail(ErrorKind::limit, "{} goes through more than {} steps that change its elements",
         quote(model.name), kMostLayers);
  }
  const std::vector<Tensor> tensors = computes ? computed(step, taken) : std::vector{model.tensor};
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    RecipeValue& result = results.emplace_back(model);
    result.tensor = tensors[i];
    if (step.kind == StepKind::unstack) match.bindings[step.counter] = std::to_string(i);
    if (!step.to.empty())
      result.name = step.to[step.kind == StepKind::split ? i : 0].fill(match.bindings);
  }
  return results;
}

std::vector<Tensor> StepPlanner::computed(const RecipeStep& step,
                                          const std::vector<const RecipeValue*>& taken) {
  for (const RecipeValue* each : taken) workspace_.require_plain_elements(*each);
  if (!std::ranges::all_of(taken, &RecipeValue::is_tied))
    return compute_step(step, taken, allow_overflow_);
  Digest key = digest_of(computation_key(step));
  for (const RecipeValue* each : taken) key = digest_of(view_key(each->tensor), key);
  Computed& done = done_to_tied_[key];
  if (done.results.empty()) {
    done.results = compute_step(step, taken, allow_overflow_);
    for (const RecipeValue* each : taken) done.inputs.push_back(each->tensor);
  }
  return done.results;
}

}  // namespace ckpt

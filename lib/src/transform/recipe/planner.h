#pragma once

#include <map>

#include "model/facts/digest.h"
#include "transform/recipe/matching.h"

namespace ckpt {

/// Works out what steps would make of a workspace, without changing it.
class StepPlanner {
 public:
  StepPlanner(const Workspace& workspace, bool allow_overflow)
      : workspace_(workspace), allow_overflow_(allow_overflow) {}

  /// Empty if the step matches nothing.
  std::vector<Replacement> plan(const RecipeStep& step);

 private:
  struct Computed {
    std::vector<Tensor> inputs;  // They keep the key's addresses from being used again.
    std::vector<Tensor> results;
  };

  std::vector<RecipeValue> results_of(const RecipeStep& step, StepMatch& match);
  std::vector<Tensor> computed(const RecipeStep& step,
                               const std::vector<const RecipeValue*>& taken);

  const Workspace& workspace_;
  bool allow_overflow_;
  /// Tied tensors stay tied if the same is done to each, in one step or in several.
  std::map<Digest, Computed> done_to_tied_;
};

}  // namespace ckpt

#pragma once

#include "transform/recipe/recipe.h"
#include "transform/recipe/workspace.h"

namespace ckpt {

/// The values that a step takes together, in its order.
struct StepMatch {
  std::vector<std::size_t> takes;
  Bindings bindings;
};

/// Throws a usage error for a group that lacks a member.
std::vector<StepMatch> find_matches(const RecipeStep& step, const std::vector<RecipeValue>& values);

}  // namespace ckpt

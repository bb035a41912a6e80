#pragma once

#include <span>

#include "transform/recipe/recipe.h"
#include "transform/recipe/workspace.h"

namespace ckpt {

/// Whether the step moves or changes elements, and not just names.
bool touches_elements(StepKind kind);

/// Whether it makes several tensors of one, or one of several.
bool parts_or_joins(StepKind kind);

/// The lazy tensors that a step which touches elements makes of those that it takes together. One
/// that does not fit the step is a usage error.
std::vector<Tensor> compute_step(const RecipeStep& step, std::span<const RecipeValue* const> taken,
                                 bool allow_overflow);

/// Equal for steps that compute the same.
std::string computation_key(const RecipeStep& step);

}  // namespace ckpt

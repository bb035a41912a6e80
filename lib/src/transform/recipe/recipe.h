#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/message.h"
#include "ckpt/tensor.h"
#include "transform/recipe/name_template.h"

// A recipe is a file with a list of steps. docs/recipe-files.md describes them.
namespace ckpt {

enum class StepKind {
  rename,
  split,
  concat,
  stack,
  unstack,
  permute,
  reshape,
  resize,
  copy,
  scale,
  cast,
  drop,
  drop_copy,  ///< Only as the undoing of a copy, whose templates it has.
};

/// Its key in a recipe.
std::string_view to_string(StepKind kind);

/// Where a step was written, for messages.
struct StepPlace {
  std::string file;
  std::size_t number = 0;  ///< Counted from 1.
  std::size_t line = 0;
  std::string_view kind = {};  ///< Empty until it is known.
  bool undone = false;

  /// "step 2 (split), line 5"
  std::string text() const;
  [[noreturn]] void fail_with(const Error& error) const;
};

/// Runs `work`, and adds the place to what it throws.
template <class Work>
decltype(auto) in_step(const StepPlace& place, Work&& work) {
  try {
    return work();
  } catch (const Error& error) {
    place.fail_with(error);
  }
}

struct RecipeStep {
  StepKind kind = StepKind::rename;
  StepPlace place;
  std::vector<NameTemplate> from;  ///< Several only for a concat.
  std::vector<NameTemplate> to;    ///< Several only for a split. None keeps the name.
  std::string counter;             ///< The placeholder that numbers the tensors of a stack.
  bool optional = false;

  std::int64_t axis = 0;
  Shape sizes;
  std::int64_t groups = 1;
  std::vector<std::size_t> axes;
  std::optional<Shape> view;
  Shape shape;
  std::optional<Shape> old_shape;
  std::int64_t size = 0;
  bool pads_with_mean = false;
  double by = 1;
  double add = 0;
  DType dtype = DType::float32;
};

/// Throws a usage error, with the line, for any slip.
std::vector<RecipeStep> read_recipe(const std::string& path);

/// The step that undoes `step`. Throws a usage error if there is none.
RecipeStep inverse_of(const RecipeStep& step);

}  // namespace ckpt

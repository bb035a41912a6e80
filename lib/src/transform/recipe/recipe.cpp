#include "transform/recipe/recipe.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace ckpt {
namespace {

template <class... Args>
[[noreturn]] void fail_irreversible(fmt::format_string<Args...> why, Args&&... args) {
  fail_usage("{} cannot undo it: {}", Option::reverse,
             fmt::format(why, std::forward<Args>(args)...));
}

void swap_names(RecipeStep& step) {
  if (step.to.empty()) return;
  for (const NameTemplate& to : step.to) {
    for (const std::string& placeholder : step.from[0].placeholders()) {
      if (placeholder != step.counter && !to.placeholders().contains(placeholder))
        fail_irreversible("{} has lost what {{{}}} stood for", quote(to.text()), placeholder);
    }
  }
  std::swap(step.from, step.to);
}

void invert_permutation(const RecipeStep& step, RecipeStep& inverse) {
  for (std::size_t i = 0; i < step.axes.size(); ++i) {
    inverse.axes[step.axes[i]] = i;
    if (step.view && inverse.view) (*inverse.view)[i] = (*step.view)[step.axes[i]];
  }
}

}  // namespace

std::string_view to_string(StepKind kind) {
  constexpr std::string_view kNames[] = {"rename",  "split",   "concat", "stack", "unstack",
                                         "permute", "reshape", "resize", "copy",  "scale",
                                         "cast",    "drop",    "drop"};
  return kNames[static_cast<std::size_t>(kind)];
}

std::string StepPlace::text() const {
  return fmt::format("{}step {}{}, line {}", undone ? "undoing " : "", number,
                     kind.empty() ? "" : fmt::format(" ({})", kind), line);
}

void StepPlace::fail_with(const Error& error) const {
  // One with a file is about the checkpoint's data. Any other "damage" is an impossible shape.
  if (!error.file().empty() || error.code() != ErrorCode::none || error.kind() == ErrorKind::io)
    rethrow_at(error, {}, {});
  fail_at(error.kind() == ErrorKind::damaged ? ErrorKind::usage : error.kind(),
          say("{}: {}", text(), cause_of(error)), file);
}

RecipeStep inverse_of(const RecipeStep& step) {
  RecipeStep inverse = step;
  inverse.place.undone = true;
  switch (step.kind) {
    case StepKind::rename: break;
    case StepKind::split: inverse.kind = StepKind::concat; break;
    case StepKind::concat: inverse.kind = StepKind::split; break;
    case StepKind::stack: inverse.kind = StepKind::unstack; break;
    case StepKind::unstack:
      inverse.kind = StepKind::stack;
      inverse.to[0].make_number(step.counter);
      break;
    case StepKind::permute: invert_permutation(step, inverse); break;
    case StepKind::reshape:
      if (!step.old_shape) fail_irreversible("it has no 'from' with the old shape");
      inverse.shape = *step.old_shape;
      inverse.old_shape = step.shape;
      break;
    case StepKind::copy: inverse.kind = StepKind::drop_copy; return inverse;
    case StepKind::resize: fail_irreversible("the old size is lost");
    case StepKind::scale:
    case StepKind::cast: fail_irreversible("its results are rounded");
    case StepKind::drop:
    case StepKind::drop_copy: fail_irreversible("what it drops is lost");
  }
  swap_names(inverse);
  return inverse;
}

}  // namespace ckpt

// Runs recipes forwards or backwards, and says what each step does.
#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "transform/recipe/operations.h"
#include "transform/recipe/planner.h"
#include "transform/steps.h"

namespace ckpt {
namespace {

/// The names, dtypes and shapes on one side of a replacement.
using Outline = std::vector<std::string>;

class RecipeRun {
 public:
  explicit RecipeRun(Transformation& job)
      : job_(job), workspace_(job.contents), planner_(workspace_, job.options.allow_overflow) {}

  void run(const RecipeStep& step) {
    in_step(step.place, [&] { carry_out(step, planner_.plan(step)); });
  }

  // If the step, done again, pairs the same names and shapes, it gives the same elements too.
  void undo(const RecipeStep& step, const RecipeStep& inverse) {
    in_step(inverse.place, [&] {
      std::vector<Replacement> undoing = planner_.plan(inverse);
      std::map<Outline, Outline> expected;
      for (const Replacement& each : undoing) expected[given_by(each)] = taken_by(each);
      carry_out(inverse, std::move(undoing));
      try {
        require_same_replacements(planner_.plan(step), std::move(expected));
      } catch (const Error& error) {
        fail_usage("doing the recipe again would not give its input back: {}", cause_of(error));
      }
    });
  }

  void finish() { workspace_.finish(); }

 private:
  Outline taken_by(const Replacement& replacement) const {
    Outline outline;
    for (const std::size_t position : replacement.takes)
      outline.push_back(workspace_.values()[position].described());
    return outline;
  }

  static Outline given_by(const Replacement& replacement) {
    Outline outline;
    for (const RecipeValue& value : replacement.gives) outline.push_back(value.described());
    return outline;
  }

  void require_same_replacements(const std::vector<Replacement>& redone,
                                 std::map<Outline, Outline> expected) const {
    for (const Replacement& each : redone) {
      const Outline taken = taken_by(each);
      const Outline given = given_by(each);
      const auto wanted = expected.extract(taken);
      if (wanted.empty()) fail_usage("the step would also take {}", taken[0]);
      if (wanted.mapped() == given) continue;
      const auto [want, got] = std::ranges::mismatch(wanted.mapped(), given);
      fail_usage("the step would make {} of {}, and not {}", got == given.end() ? "less" : *got,
                 taken[0], want == wanted.mapped().end() ? "as much" : *want);
    }
    if (!expected.empty()) fail_usage("the step would not take {}", expected.begin()->first[0]);
  }

  void carry_out(const RecipeStep& step, std::vector<Replacement> replacements) {
    if (replacements.empty()) return report_no_match(step);
    for (const Replacement& each : replacements) {
      add_decisions(step, each);
      note_uses(step.kind, each);
    }
    if (step.kind == StepKind::drop) job_.contents.dropped += replacements.size();
    if (step.kind == StepKind::stack) warn_of_uneven_stacks(step, replacements);
    if (step.kind == StepKind::concat && step.sizes.empty())
      check_parts_without_sizes(step, replacements);
    workspace_.replace(std::move(replacements));
  }

  void note_uses(StepKind kind, const Replacement& replacement) {
    for (const std::size_t position : replacement.takes) {
      ElementUse& use = workspace_.use_of(workspace_.values()[position]);
      use.cast |= kind == StepKind::cast;
      use.moved |= kind != StepKind::cast && touches_elements(kind);
      use.parted |= parts_or_joins(kind);
    }
  }

  void report_no_match(const RecipeStep& step) {
    if (step.optional) {
      job_.decisions.push_back(
          {step.from[0].text(), "keep", fmt::format("step {} matches nothing", step.place.number)});
      return;
    }
    const NameTemplate& pattern = step.kind == StepKind::drop_copy ? step.to[0] : step.from[0];
    const std::string problem = fmt::format("{} matches {}", quote(pattern.text()), lack_of(step));
    if (job_.options.allow_unmatched) {
      return job_.contents.warn(
          "unmatched", pattern.text(),
          fmt::format("{}: {}: {}", printable(step.place.file), step.place.text(), problem));
    }
    const bool has_glob = pattern.text().find('*') != std::string::npos;
    fail_usage("{}; {}{}", problem, workspace_.names_near(pattern.as_glob()),
               has_glob ? "; in a recipe, {x} stands for any text, and * only for itself" : "",
               advice(R"("optional": true lets a step match nothing)"));
  }

  static std::string lack_of(const RecipeStep& step) {
    if (step.kind == StepKind::rename || step.kind == StepKind::drop) return "nothing";
    if (step.kind == StepKind::drop_copy) return "no copy of " + quote(step.from[0].text());
    if (step.kind != StepKind::cast) return "no tensor";
    return fmt::format("no tensor that it turns into {} (it never makes floats of integers)",
                       to_string(step.dtype));
  }

  void add_decisions(const RecipeStep& step, const Replacement& replacement) {
    const std::string reason =
        fmt::format("step {}{}{}", step.place.number, step.place.undone ? " undone" : "",
                    outcome_of(step, replacement));
    const std::size_t kept = step.kind == StepKind::drop_copy ? 1 : 0;
    for (const std::size_t position : std::span(replacement.takes).subspan(kept)) {
      job_.decisions.push_back(
          {workspace_.values()[position].name, std::string(to_string(step.kind)), reason});
    }
  }

  std::string outcome_of(const RecipeStep& step, const Replacement& replacement) const {
    const std::vector<RecipeValue>& gives = replacement.gives;
    if (gives.empty()) return {};
    if (step.kind == StepKind::drop_copy) return ": equal to " + gives[0].name;
    if (!touches_elements(step.kind)) return ": to " + gives.back().name;
    const std::string& source = workspace_.values()[replacement.takes[0]].name;
    const auto shown = [&](const RecipeValue& value) {
      return (value.name == source ? "" : value.name + ' ') +
             (step.kind == StepKind::cast ? std::string(to_string(value.tensor.dtype))
                                          : format_shape(value.tensor.shape));
    };
    if (step.kind == StepKind::unstack && gives.size() > 2)
      return fmt::format(": to {} up to {}", gives[0].name, shown(gives.back()));
    if (step.kind == StepKind::scale) {
      return fmt::format(": times {}, plus {}{}", step.by, step.add,
                         gives[0].name == source ? "" : ", to " + gives[0].name);
    }
    std::vector<std::string> results;
    std::ranges::transform(gives, std::back_inserter(results), shown);
    return (replacement.takes.size() > 1 ? ": into " : ": to ") + join(results, ", ");
  }

  // A group that lacks its last members has no gap.
  void warn_of_uneven_stacks(const RecipeStep& step, const std::vector<Replacement>& stacks) {
    const auto [fewest, most] =
        std::ranges::minmax_element(stacks, {}, [](const auto& each) { return each.takes.size(); });
    if (fewest->takes.size() == most->takes.size()) return;
    job_.contents.warn(
        "uneven-stacks", fewest->gives[0].name,
        fmt::format("{}: {}: {} stacks {}, but {} stacks {}; are some missing?",
                    printable(step.place.file), step.place.text(), quote(fewest->gives[0].name),
                    count_of(fewest->takes.size(), "tensor"), quote(most->gives[0].name),
                    most->takes.size()));
  }

  // Nothing in the result shows where its parts end, so the other way could not notice.
  void check_parts_without_sizes(const RecipeStep& step, const std::vector<Replacement>& joins) {
    // The split that this undoes makes equal parts, and doing it again shows any difference.
    if (step.place.undone) return;
    for (const Replacement& each : joins) {
      const auto shape_at = [&](std::size_t i) { return workspace_.values()[i].tensor.shape; };
      if (std::ranges::adjacent_find(each.takes, std::not_equal_to(), shape_at) == each.takes.end())
        continue;
      return job_.contents.warn(
          "unequal-parts", each.gives[0].name,
          say("{}: {}: the parts of {} differ in size, and {} would cut it into equal ones; add "
              "'sizes' to the step",
              printable(step.place.file), step.place.text(), quote(each.gives[0].name),
              Option::reverse));
    }
  }

  Transformation& job_;
  Workspace workspace_;
  StepPlanner planner_;
};

}  // namespace

void run_recipes(Transformation& job) {
  if (job.options.recipes.empty()) fail_usage("{} needs {}", Option::reverse, Option::recipe);
  std::vector<RecipeStep> steps;
  for (const std::string& path : job.options.recipes)
    std::ranges::move(read_recipe(path), std::back_inserter(steps));
  std::vector<RecipeStep> inverses;
  if (job.options.reverse) {
    std::ranges::reverse(steps);
    inverses.reserve(steps.size());
    for (const RecipeStep& step : steps)
      inverses.push_back(in_step(step.place, [&] { return inverse_of(step); }));
  }
  RecipeRun run(job);
  for (std::size_t i = 0; i < steps.size(); ++i)
    job.options.reverse ? run.undo(steps[i], inverses[i]) : run.run(steps[i]);
  run.finish();
}

}  // namespace ckpt

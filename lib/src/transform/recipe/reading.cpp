// From a recipe's text to its steps, with every check that needs no checkpoint.
#include <algorithm>

#include "base/limits.h"
#include "base/suggestion.h"
#include "base/text.h"
#include "ckpt/files.h"
#include "kernels/cast.h"
#include "storage/location.h"
#include "storage/text_file.h"
#include "transform/recipe/fields.h"
#include "transform/recipe/recipe.h"

namespace ckpt {
namespace {

constexpr std::int64_t kRecipeVersion = 1;
constexpr std::uint64_t kLargestRecipe = 4 * kMiB;

struct StepKeys {
  StepKind kind;
  std::vector<std::string> keys;
};

std::vector<StepKeys> all_step_keys() {
  return {
      {StepKind::rename, {"to"}},
      {StepKind::split, {"to", "axis", "sizes", "groups"}},
      {StepKind::concat, {"to", "axis", "sizes", "groups"}},
      {StepKind::stack, {"to", "axis"}},
      {StepKind::unstack, {"to", "axis"}},
      {StepKind::permute, {"axes", "view", "to"}},
      {StepKind::reshape, {"shape", "from", "to"}},
      {StepKind::resize, {"axis", "size", "fill", "to"}},
      {StepKind::copy, {"to"}},
      {StepKind::scale, {"by", "add", "to"}},
      {StepKind::cast, {"dtype", "to"}},
      {StepKind::drop, {}},
  };
}

StepKeys find_kind(const Fields& fields) {
  std::vector<std::string> kinds;
  std::vector<std::string> other_keys = {"optional"};
  std::vector<StepKeys> found;
  for (const StepKeys& each : all_step_keys()) {
    if (fields.has(kinds.emplace_back(to_string(each.kind)))) found.push_back(each);
    other_keys.insert(other_keys.end(), each.keys.begin(), each.keys.end());
  }
  if (found.size() > 1) {
    fail_usage("it has both '{}' and '{}'; give each a step of its own", to_string(found[0].kind),
               to_string(found[1].kind));
  }
  if (!found.empty()) return found[0];
  const std::string all = "the steps are " + join(kinds, ", ");
  for (const std::string& key : fields.keys()) {
    if (std::ranges::find(other_keys, key) != other_keys.end()) continue;
    fields.value(key);
    fail_usage("{} is not a kind of step; {}", quote(key), did_you_mean(key, kinds, all));
  }
  fail_usage("it does not say what to do; {}", all);
}

std::vector<NameTemplate> read_templates(const Fields& fields, std::string_view key, bool is_list) {
  std::vector<NameTemplate> templates;
  std::set<std::string> seen;
  for (const std::string& text : is_list ? fields.texts(key) : std::vector{fields.text(key)}) {
    if (!seen.insert(text).second) fail_usage("{} has {} twice", quote(key), quote(text));
    templates.emplace_back(text);
  }
  return templates;
}

std::vector<std::string> placeholders_beyond(const NameTemplate& more, const NameTemplate& fewer) {
  std::vector<std::string> beyond;
  std::ranges::set_difference(more.placeholders(), fewer.placeholders(),
                              std::back_inserter(beyond));
  return beyond;
}

void require_bound(const NameTemplate& user, const NameTemplate& source,
                   const std::string& counter) {
  for (const std::string& placeholder : placeholders_beyond(user, source)) {
    if (placeholder == counter) continue;
    const std::set<std::string> known = source.placeholders();
    fail_usage("{} has the placeholder {}, and {} does not{}", quote(user.text()),
               quote(placeholder), quote(source.text()),
               suggestion_clause(placeholder, {known.begin(), known.end()}));
  }
}

std::string find_counter(const NameTemplate& each, const NameTemplate& stacked) {
  const std::vector<std::string> beyond = placeholders_beyond(each, stacked);
  if (beyond.size() == 1) return beyond[0];
  fail_usage("{} needs just one placeholder that {} lacks, to number the tensors; it has {}",
             quote(each.text()), quote(stacked.text()),
             beyond.empty() ? "none" : quote_some(beyond));
}

// What is digits in one template is so in all, whichever way the step runs.
void share_numbers(RecipeStep& step) {
  std::set<std::string> numbers;
  for (const auto* side : {&step.from, &step.to}) {
    for (const NameTemplate& each : *side) numbers.merge(each.numbers());
  }
  for (auto* side : {&step.from, &step.to}) {
    for (NameTemplate& each : *side) {
      for (const std::string& placeholder : numbers) each.make_number(placeholder);
    }
  }
}

void read_names(const Fields& fields, const StepKeys& keys, RecipeStep& step) {
  step.from = read_templates(fields, to_string(step.kind), step.kind == StepKind::concat);
  for (const NameTemplate& each : step.from) {
    require_bound(each, step.from[0], {});
    require_bound(step.from[0], each, {});
  }
  if (!fields.has("to") && (keys.keys.empty() || keys.keys[0] != "to")) return;
  step.to = read_templates(fields, "to", step.kind == StepKind::split);
  if (step.kind == StepKind::unstack) step.counter = find_counter(step.to[0], step.from[0]);
  for (const NameTemplate& each : step.to) require_bound(each, step.from[0], step.counter);
  if (step.kind == StepKind::stack) step.counter = find_counter(step.from[0], step.to[0]);
}

Shape read_shape(const Fields& fields, std::string_view key) {
  Shape shape = fields.integers(key, -1);
  if (std::ranges::count(shape, -1) > 1) fields.refuse(key, "a shape with at most one -1");
  return shape;
}

void read_permutation(const Fields& fields, RecipeStep& step) {
  const Shape axes = fields.integers("axes");
  const auto rank = std::ssize(axes);
  std::vector<bool> taken(axes.size());
  for (const std::int64_t axis : axes) {
    step.axes.push_back(static_cast<std::size_t>(axis < 0 ? axis + rank : axis));
    if (axis < -rank || axis >= rank || taken[step.axes.back()])
      fields.refuse("axes", fmt::format("the numbers from 0 to {}, each once", rank - 1));
    taken[step.axes.back()] = true;
  }
  if (!fields.has("view")) return;
  step.view = read_shape(fields, "view");
  if (step.view->size() != axes.size())
    fields.refuse("view", fmt::format("a shape of {} sizes, one for each of 'axes'", rank));
}

void read_sizes(const Fields& fields, RecipeStep& step) {
  const std::size_t parts = std::max(step.from.size(), step.to.size());
  step.sizes = fields.integers("sizes", 1);
  if (step.sizes.size() != parts)
    fields.refuse("sizes", fmt::format("{}, one for each part", count_of(parts, "number")));
}

bool is_mean(const std::string& fill) {
  if (lowercase(fill) == "mean") return true;
  if (lowercase(fill) == "zeros") return false;
  fail_usage("{} is no fill; {}", quote(fill),
             did_you_mean(fill, {"zeros", "mean"}, "there are 'zeros' and 'mean'"));
}

void read_settings(const Fields& fields, RecipeStep& step) {
  if (fields.has("optional")) step.optional = fields.flag("optional");
  if (fields.has("axis")) step.axis = fields.integer("axis");
  if (fields.has("groups")) step.groups = fields.integer("groups", 1);
  if (fields.has("sizes")) read_sizes(fields, step);
  if (fields.has("from")) step.old_shape = read_shape(fields, "from");
  if (fields.has("fill")) step.pads_with_mean = is_mean(fields.text("fill"));
  if (fields.has("by")) step.by = fields.number("by");
  if (fields.has("add")) step.add = fields.number("add");
  if (step.kind == StepKind::permute) read_permutation(fields, step);
  if (step.kind == StepKind::reshape) step.shape = read_shape(fields, "shape");
  if (step.kind == StepKind::resize) step.size = fields.integer("size", 0);
  if (step.kind == StepKind::scale && !fields.has("by") && !fields.has("add"))
    fail_usage("it needs 'by' or 'add'");
  if (step.kind != StepKind::cast) return;
  step.dtype = parse_dtype(fields.text("dtype"));
  if (!can_cast(step.dtype, step.dtype))
    fail_usage("there is no cast to {}", to_string(step.dtype));
}

void read_step(const Graph& graph, const JsonLines& lines, Value object, RecipeStep& step) {
  if (!graph.is(object, Kind::dict))
    fail_usage("a step must be an object, such as {}", R"({"rename": "old", "to": "new"})");
  std::size_t& line = step.place.line;
  const Fields fields(graph, lines, object, line);
  const StepKeys keys = find_kind(fields);
  step.kind = keys.kind;
  step.place.kind = to_string(keys.kind);
  std::vector<std::string> allowed = {std::string(step.place.kind)};
  allowed.insert(allowed.end(), keys.keys.begin(), keys.keys.end());
  allowed.emplace_back("optional");
  fields.allow_only(allowed, "this step");
  read_names(fields, keys, step);
  share_numbers(step);
  read_settings(fields, step);
  line = lines.at(object);
}

Value find_steps(const Graph& graph, const JsonLines& lines, Value root, std::size_t& line) {
  if (!graph.is(root, Kind::dict))
    fail_usage("a recipe must be an object: {}", R"({"ckpt_recipe": 1, "steps": [...]})");
  const Fields fields(graph, lines, root, line);
  // First, since a later version may have other keys.
  if (fields.has("ckpt_recipe") && fields.integer("ckpt_recipe", 1) > kRecipeVersion) {
    fail_unsupported("the recipe is of version {}, and this ckpt reads version {}",
                     fields.integer("ckpt_recipe"), kRecipeVersion);
  }
  fields.allow_only({"ckpt_recipe", "steps"}, "a recipe");
  if (!fields.has("ckpt_recipe"))
    fail_usage("the recipe does not give its version; start it with {}", R"("ckpt_recipe": 1)");
  const Value steps = fields.value("steps");
  if (!graph.is(steps, Kind::list) || graph.items(steps).empty())
    fields.refuse("steps", "a list of at least one step");
  return steps;
}

std::string recipe_text(const std::string& path) {
  const SourcePtr file = resolve(path).open();
  if (file->size() > kLargestRecipe) {
    fail(ErrorKind::limit, "a recipe of {} is over the limit of {}", format_size(file->size()),
         format_size(kLargestRecipe));
  }
  std::string text = read_text(*file);
  if (trim(text).empty()) fail_usage("the recipe is empty");
  return text;
}

}  // namespace

std::vector<RecipeStep> read_recipe(const std::string& path) {
  Graph graph;
  JsonLines lines;
  std::size_t line = 1;
  const Value list = in_user_file(path, [&] {
    const Value root = parse_commented_json(graph, recipe_text(path), lines);
    try {
      return find_steps(graph, lines, root, line);
    } catch (const Error& error) {
      fail(error.kind(), "line {}: {}", line, cause_of(error));
    }
  });
  std::vector<RecipeStep> steps;
  for (const Value object : graph.items(list)) {
    RecipeStep& step = steps.emplace_back();
    step.place = {without_secrets(path), steps.size(), line};
    in_step(step.place, [&] { read_step(graph, lines, object, step); });
    line = step.place.line;
  }
  return steps;
}

}  // namespace ckpt

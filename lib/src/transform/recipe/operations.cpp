#include "transform/recipe/operations.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "model/tensor.h"
#include "sources/arithmetic/means.h"
#include "sources/arithmetic/weighted_sum.h"
#include "sources/concat.h"
#include "sources/generated.h"
#include "sources/views.h"
#include "transform/steps.h"

namespace ckpt {
namespace {

using Taken = std::span<const RecipeValue* const>;

std::size_t axis_in(const RecipeValue& value, std::int64_t axis, std::int64_t new_axes = 0) {
  const std::int64_t rank = std::ssize(value.tensor.shape) + new_axes;
  if (axis < -rank || axis >= rank) fail_usage("{} has no axis {}", value.described(), axis);
  return static_cast<std::size_t>(axis < 0 ? axis + rank : axis);
}

// With a storage of its own, so that a torch file does not make the parts share one.
Tensor standing_alone(const Tensor& tensor, const Shape& shape) {
  return make_tensor(tensor.dtype, shape, dense_bytes(tensor));
}

Tensor in_groups(const RecipeValue& value, std::size_t axis, std::int64_t groups) {
  if (value.tensor.shape[axis] % groups != 0)
    fail_usage("axis {} of {} does not divide into {} groups", axis, value.described(), groups);
  return in_runs(value.tensor, axis, groups);
}

std::vector<Tensor> split_tensor(const RecipeStep& step, const RecipeValue& value) {
  const std::size_t axis = axis_in(value, step.axis);
  const Tensor runs = in_groups(value, axis, step.groups);
  const auto lengths = in_proportion(runs.shape[axis + 1],
                                     step.sizes.empty() ? Shape(step.to.size(), 1) : step.sizes);
  if (!lengths) {
    fail_usage("axis {} of {} does not divide into {}{}", axis, value.described(),
               step.groups > 1 ? fmt::format("{} groups of ", step.groups) : "",
               step.sizes.empty()
                   ? fmt::format("{} equal parts; 'sizes' gives unequal ones", step.to.size())
                   : "parts in the proportions " + format_shape(step.sizes));
  }
  std::vector<Tensor> parts = slices_along(runs, axis + 1, *lengths);
  for (Tensor& part : parts) {
    Shape shape = value.tensor.shape;
    shape[axis] = part.shape[axis + 1] * step.groups;
    part = standing_alone(part, shape);
  }
  return parts;
}

void require_joinable(Taken taken, std::optional<std::size_t> free_axis) {
  const Tensor& first = taken[0]->tensor;
  for (const RecipeValue* other : taken) {
    Shape shape = other->tensor.shape;
    if (free_axis && shape.size() == first.shape.size())
      shape[*free_axis] = first.shape[*free_axis];
    if (other->tensor.dtype == first.dtype && shape == first.shape) continue;
    fail_usage("{} and {} do not fit together{}", taken[0]->described(), other->described(),
               free_axis ? fmt::format("; only axis {} may differ", *free_axis) : "");
  }
}

Tensor concat_tensors(const RecipeStep& step, Taken taken) {
  const std::size_t axis = axis_in(*taken[0], step.axis);
  require_joinable(taken, axis);
  Shape shape = taken[0]->tensor.shape;
  shape[axis] = 0;
  Shape lengths;
  std::vector<Tensor> parts;
  for (const RecipeValue* part : taken) {
    parts.push_back(in_groups(*part, axis, step.groups));
    shape[axis] += lengths.emplace_back(part->tensor.shape[axis]);
  }
  if (!step.sizes.empty() && in_proportion(shape[axis], step.sizes) != lengths) {
    fail_usage("{} and the other parts have the lengths {}, which are not in the proportions {}",
               quote(taken[0]->name), format_shape(lengths), format_shape(step.sizes));
  }
  return reshape(concatenate(parts, axis + 1), shape);
}

Tensor stack_tensors(const RecipeStep& step, Taken taken) {
  const std::size_t axis = axis_in(*taken[0], step.axis, 1);
  require_joinable(taken, std::nullopt);
  std::vector<Tensor> parts;
  parts.reserve(taken.size());
  for (const RecipeValue* part : taken) parts.push_back(insert_axis(part->tensor, axis));
  return concatenate(parts, axis);
}

std::vector<Tensor> unstack_tensor(const RecipeStep& step, const RecipeValue& value) {
  constexpr std::int64_t kMostParts = 100'000;
  const std::size_t axis = axis_in(value, step.axis);
  Shape shape = value.tensor.shape;
  const std::int64_t count = shape[axis];
  if (count == 0 || count > kMostParts) {
    fail_usage("axis {} of {} would give {} tensors, and not from 1 to {}", axis, value.described(),
               count, kMostParts);
  }
  shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(axis));
  std::vector<Tensor> parts =
      slices_along(value.tensor, axis, Shape(static_cast<std::size_t>(count), 1));
  for (Tensor& part : parts) part = standing_alone(part, shape);
  return parts;
}

// With its -1 inferred.
Shape shape_for(const RecipeValue& value, const Shape& given, std::string_view key) {
  const std::uint64_t count = element_count(value.tensor.shape);
  Shape shape = given;
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    *open = static_cast<std::int64_t>(count / std::max<std::uint64_t>(element_count(shape), 1));
  }
  if (element_count(shape) != count) {
    fail_usage("the {} of {} do not fill '{}', which is {}", count_of(count, "element"),
               value.described(), key, format_shape(given));
  }
  return shape;
}

Tensor permute_tensor(const RecipeStep& step, const RecipeValue& value) {
  if (step.view) {
    const Tensor viewed = reshape(value.tensor, shape_for(value, *step.view, "view"));
    return reshape(permute(viewed, step.axes), value.tensor.shape);
  }
  if (step.axes.size() != value.tensor.shape.size()) {
    fail_usage("'axes' orders {} axes, and {} has {}", step.axes.size(), value.described(),
               value.tensor.shape.size());
  }
  return permute(value.tensor, step.axes);
}

Tensor reshape_tensor(const RecipeStep& step, const RecipeValue& value) {
  const std::string_view old_key = step.place.undone ? "shape" : "from";
  if (step.old_shape && shape_for(value, *step.old_shape, old_key) != value.tensor.shape) {
    fail_usage("{} does not have the shape {} that '{}' gives", value.described(),
               format_shape(*step.old_shape), old_key);
  }
  return reshape(value.tensor, shape_for(value, step.shape, step.place.undone ? "from" : "shape"));
}

Tensor resize_tensor(const RecipeStep& step, const RecipeValue& value) {
  const Tensor& tensor = value.tensor;
  const std::size_t axis = axis_in(value, step.axis);
  const std::int64_t more = step.size - tensor.shape[axis];
  if (more == 0) return tensor;
  Shape shape = tensor.shape;
  shape[axis] = step.size;
  if (more < 0) return standing_alone(slice_along(tensor, axis, 0, step.size), shape);
  element_count(shape);
  shape[axis] = more;
  if (!step.pads_with_mean || element_count(shape) == 0)
    return concatenate({tensor, zeros_tensor(tensor.dtype, shape)}, axis);
  if (family(tensor.dtype) != Family::floating || !is_numeric(tensor.dtype) ||
      tensor.shape[axis] == 0)
    fail_usage("{} has no mean to pad with; that takes floating-point values", value.described());
  return concatenate({tensor, repeated_mean(tensor, axis, more)}, axis);
}

Tensor scale_tensor(const RecipeStep& step, const RecipeValue& value, CastOptions options) {
  const DType dtype = value.tensor.dtype;
  const bool is_complex = family(dtype) == Family::complex;
  if (!is_numeric(dtype) || dtype == DType::boolean || (is_complex && step.add != 0))
    fail_usage("{} does not hold real numbers", value.described());
  return weighted_sum({{value.tensor, step.by}},
                      is_complex ? std::nullopt : std::optional(step.add), dtype,
                      std::move(options));
}

}  // namespace

bool touches_elements(StepKind kind) {
  return kind != StepKind::rename && kind != StepKind::copy && kind != StepKind::drop &&
         kind != StepKind::drop_copy;
}

bool parts_or_joins(StepKind kind) {
  return kind == StepKind::split || kind == StepKind::concat || kind == StepKind::stack ||
         kind == StepKind::unstack || kind == StepKind::copy;
}

std::vector<Tensor> compute_step(const RecipeStep& step, Taken taken, bool allow_overflow) {
  const RecipeValue& value = *taken[0];
  const CastOptions rounding{value.name, allow_overflow, true};
  switch (step.kind) {
    case StepKind::split: return split_tensor(step, value);
    case StepKind::concat: return {concat_tensors(step, taken)};
    case StepKind::stack: return {stack_tensors(step, taken)};
    case StepKind::unstack: return unstack_tensor(step, value);
    case StepKind::permute: return {permute_tensor(step, value)};
    case StepKind::reshape: return {reshape_tensor(step, value)};
    case StepKind::resize: return {resize_tensor(step, value)};
    case StepKind::scale: return {scale_tensor(step, value, rounding)};
    default:
      if (!cast_applies({step.dtype, "*"}, value.tensor.dtype)) return {value.tensor};
      return {cast_tensor(value.tensor, step.dtype, rounding)};
  }
}

std::string computation_key(const RecipeStep& step) {
  return fmt::format("{} {} {} {} {} {} {} {} {} {} {} {} {} {}", to_string(step.kind),
                     step.kind == StepKind::split ? step.to.size() : 1, step.axis, step.sizes,
                     step.groups, step.axes, step.view.value_or(Shape{}), step.shape,
                     step.old_shape.value_or(Shape{-2}), step.size, step.pads_with_mean, step.by,
                     step.add, to_string(step.dtype));
}

}  // namespace ckpt

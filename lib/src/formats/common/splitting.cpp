#include "formats/common/splitting.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "model/value_text.h"
#include "sources/views.h"

namespace ckpt {

AxisShare share_of_axis(std::int64_t length, World world) {
  const std::int64_t each = length / world.size;
  const std::int64_t with_one_more = length % world.size;
  return {each * world.rank + std::min<std::int64_t>(world.rank, with_one_more),
          each + (world.rank < with_one_more ? 1 : 0)};
}

void require_valid_sections(const Split& split) {
  if (std::ranges::any_of(split.sections, [](std::int64_t size) { return size < 1; }))
    fail_usage("{}: the proportions of sections must be positive", Option::split);
}

std::uint32_t axis_to_split(const Split& split, const Graph& graph, const Named& tensor) {
  const TensorNode& node = graph.tensor(tensor.value);
  if (node.layout != Layout::dense || bit_width(node.view.dtype) < 8) {
    const TensorFacts facts = facts_of(graph, tensor.value);
    fail_unsupported("{} cannot be split: it is a {} {} tensor", quote(tensor.name), facts.layout,
                     printable(facts.dtype));
  }
  const std::int64_t axes = std::ssize(node.view.shape);
  if (split.axis < -axes || split.axis >= axes) {
    fail_usage("{}: {} has the shape {}, and so no axis {}", Option::split, quote(tensor.name),
               format_shape(node.view.shape), split.axis);
  }
  return static_cast<std::uint32_t>(split.axis < 0 ? split.axis + axes : split.axis);
}

Shape section_lengths(const Shape& shape, std::size_t axis, const Shape& proportions) {
  if (auto lengths = in_proportion(shape[axis], proportions)) return std::move(*lengths);
  fail_usage("{}: axis {} of {} does not divide into {}", Option::split, axis, format_shape(shape),
             std::ranges::count(proportions, 1) == std::ssize(proportions)
                 ? fmt::format("{} equal sections", proportions.size())
                 : "sections in the proportions " + format_shape(proportions));
}

}  // namespace ckpt

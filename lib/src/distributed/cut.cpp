#include "base/error.h"
#include "base/text.h"
#include "distributed/placement.h"
#include "formats/common/splitting.h"
#include "model/tensor.h"
#include "sources/concat.h"
#include "sources/generated.h"
#include "sources/views.h"
#include "transform/edit.h"

namespace ckpt {
namespace {

Tensor part_along(const Tensor& whole, std::size_t axis, World world) {
  const AxisShare share = share_of_axis(whole.shape[axis], world);
  return slice_along(whole, axis, share.start, share.count);
}

Tensor share_of_sections(const Tensor& whole, const Spread& spread, World world) {
  std::vector<Tensor> shares = sections_of(whole, spread);
  if (shares.size() == 1) return part_along(whole, spread.axis, world);
  Shape whole_lengths;
  Shape lengths;
  for (Tensor& share : shares) {
    whole_lengths.push_back(share.shape[spread.axis]);
    share = part_along(share, spread.axis, world);
    lengths.push_back(share.shape[spread.axis]);
  }
  Tensor part = concatenate(shares, spread.axis);
  // A merge finds the sections of each part by their proportions.
  if (in_proportion(part.shape[spread.axis], spread.sections) != lengths) {
    fail_usage("{}: sections of the lengths {} do not divide evenly among {}", Option::split,
               format_shape(whole_lengths), count_of(world.size, "rank"));
  }
  return part;
}

}  // namespace

Checkpoint cut_for_rank(const Checkpoint& whole, const Placement& placement, World world) {
  if (world.rank >= world.size) fail_usage("there is no rank {} among {}", world.rank, world.size);
  Checkpoint own = whole;
  Contents& contents = contents_of(own);
  const std::vector<Named> tensors = named_tensors(contents.graph, contents.root);
  const std::vector<Spread> spreads = in_file(
      contents.path, [&] { return spreads_of(contents, tensors, placement, contents.warnings); });
  std::vector<Edit> edits;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& view = contents.graph.tensor(tensors[i].value).view;
    if (spreads[i].way == Spread::Way::split) {
      const Tensor share =
          in_tensor(tensors[i].name, [&] { return share_of_sections(view, spreads[i], world); });
      // With the strides of the whole, a torch file would get the gaps between its rows too.
      const auto own_strides = [](TensorNode& part) { part.annotations.drop_those_of_strides(); };
      edits.push_back(
          {{i},
           {{share, {}, own_strides}},
           fmt::format("cut {} on {}", format_shape(spreads[i].sections), spreads[i].axis)});
    } else if (spreads[i].way == Spread::Way::partial && world.rank > 0) {
      edits.push_back({{i}, {{zeros_tensor(view.dtype, view.shape)}}, "zeros"});
    }
  }
  apply_edits(contents, tensors, std::move(edits), Option::split);
  return own;
}

}  // namespace ckpt

#include <map>

#include "base/error.h"
#include "checkpoint/rewrite.h"
#include "distributed/placement.h"
#include "model/tensor.h"
#include "sources/generated.h"

namespace ckpt {
namespace {

// As OneFlow's `S(axis)` and `torch.tensor_split` do.
Tensor part_along(Tensor whole, std::size_t axis, World world) {
  const std::int64_t each = whole.shape[axis] / world.size;
  const std::int64_t with_one_more = whole.shape[axis] % world.size;
  whole.shape[axis] = each + (world.rank < with_one_more ? 1 : 0);
  if (element_count(whole.shape) > 0)
    whole.offset += (each * world.rank + std::min<std::int64_t>(world.rank, with_one_more)) *
                    whole.strides[axis];
  return whole;
}

}  // namespace

Checkpoint cut_for_rank(const Checkpoint& whole, const Placement& placement, World world) {
  if (world.rank >= world.size) fail_usage("there is no rank {} among {}", world.rank, world.size);
  Checkpoint own = whole;
  Contents& contents = contents_of(own);
  const std::vector<Named> tensors = named_tensors(contents.graph, contents.root);
  const std::vector<Spread> spreads = in_file(
      contents.path, [&] { return spreads_of(contents, tensors, placement, contents.warnings); });
  std::map<std::string, Tensor> zeros;  // One for each view, so that ties survive.
  std::vector<std::optional<TensorNode>> parts(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (spreads[i].way == Spread::Way::replica ||
        (spreads[i].way == Spread::Way::partial && world.rank == 0))
      continue;
    TensorNode& part = parts[i].emplace(contents.graph.tensor(tensors[i].value));
    part.keep_strides = false;
    part.view =
        spreads[i].way == Spread::Way::split
            ? part_along(part.view, spreads[i].axis, world)
            : zeros.try_emplace(view_key(part.view), zeros_tensor(part.view.dtype, part.view.shape))
                  .first->second;
  }
  replace_tensors(contents, tensors, std::move(parts));
  return own;
}

}  // namespace ckpt

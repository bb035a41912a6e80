#include "formats/torch/storage_plan.h"

#include <algorithm>

#include "formats/common/annotations.h"
#include "sources/basic.h"

namespace ckpt {
namespace {

std::uint64_t end_of(const Tensor& view) {
  return static_cast<std::uint64_t>(view.offset) + spanned_elements(view);
}

}  // namespace

StoragePlan::StoragePlan(const std::vector<const TensorNode*>& tensors) {
  std::vector<const Tensor*> views;
  for (const TensorNode* tensor : tensors) {
    const Tensor& view = tensor->view;
    if (!placements_.try_emplace(view_key(view)).second) continue;
    if (tensor->has(kKeepStrides) && byte_size(view) > 0 && bit_width(view.dtype) >= 8) {
      views.push_back(&view);
    } else {
      place_alone(view);
    }
  }
  // Torch refuses one storage under two dtypes.
  const auto group = [](const Tensor* view) {
    return std::pair(reinterpret_cast<std::uintptr_t>(view->storage.get()), view->dtype);
  };
  std::sort(views.begin(), views.end(), [&](const Tensor* a, const Tensor* b) {
    return std::pair(group(a), a->offset) < std::pair(group(b), b->offset);
  });
  for (std::size_t first = 0, next = 0; first < views.size(); first = next) {
    std::uint64_t end = end_of(*views[first]);
    for (++next; next < views.size() && group(views[next]) == group(views[first]) &&
                 static_cast<std::uint64_t>(views[next]->offset) <= end;
         ++next) {
      end = std::max(end, end_of(*views[next]));
    }
    const bool has_gaps = spanned_elements(*views[first]) > element_count(views[first]->shape);
    if (next == first + 1 && has_gaps) {
      place_alone(*views[first]);
    } else {
      place_together(std::span(views).subspan(first, next - first), end);
    }
  }
}

void StoragePlan::place_alone(const Tensor& view) {
  placements_[view_key(view)] = {storages_.size(), 0, true};
  storages_.push_back(dense_bytes(view));
}

void StoragePlan::place_together(std::span<const Tensor* const> views, std::uint64_t end) {
  const Tensor& first = *views[0];
  for (const Tensor* view : views)
    placements_[view_key(*view)] = {storages_.size(), view->offset - first.offset, false};
  const auto begin = static_cast<std::uint64_t>(first.offset);
  storages_.push_back(
      slice(first.storage, begin * item_size(first.dtype), (end - begin) * item_size(first.dtype)));
}

}  // namespace ckpt

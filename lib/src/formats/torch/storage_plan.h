#pragma once

#include <cstddef>
#include <string>
#include <unordered_map>
#include <vector>

#include "model/graph.h"

namespace ckpt {

/// Decides which storages a torch file gets. Views that overlap or touch keep sharing one, and keep
/// their strides; data that no remaining view uses is left out.
class StoragePlan {
 public:
  struct Placement {
    std::size_t storage = 0;
    std::int64_t offset = 0;
    bool in_c_order = false;  ///< Otherwise with the view's own strides.
  };

  explicit StoragePlan(const std::vector<const TensorNode*>& tensors);

  const Placement& placement_of(const Tensor& view) const { return placements_.at(view_key(view)); }
  const SourcePtr& storage(std::size_t index) const { return storages_[index]; }

 private:
  void place_alone(const Tensor& view);
  void place_together(std::span<const Tensor* const> views, std::uint64_t end);

  std::vector<SourcePtr> storages_;
  std::unordered_map<std::string, Placement> placements_;
};

}  // namespace ckpt

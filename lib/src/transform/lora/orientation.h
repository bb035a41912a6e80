#pragma once

#include <set>
#include <string>

#include "transform/lora/adapter.h"
#include "transform/lora/base_model.h"

namespace ckpt::lora {

/// Tells whether a linear layer stores its weight as [in, out], as GPT-2's `Conv1D` does.
///
/// The shapes settle that unless the weight is square. The config's `fan_in_fan_out` is only what
/// PEFT found for the last layer that it met.
class Orientations {
 public:
  Orientations(const BaseModel& base, bool fan_in_fan_out);

  /// Call it for each adapted linear layer, before asking about any.
  /// The shape is null for a weight that the selection left out.
  void note(const std::string& weight, const Shape* shape, const AdaptedLayer& layer);
  /// For a square weight. Throws if the evidence leaves a doubt.
  bool is_transposed(const std::string& weight) const;

 private:
  /// A weight beside `weight` whose bias shows that it is not stored as the flag says.
  std::string contrary_neighbour(const std::string& weight) const;

  const BaseModel& base_;
  bool flag_;
  std::set<std::string, std::less<>> adapted_;
  std::set<std::string, std::less<>> kinds_;  // The last parts of the modules' names.
  std::string contradicting_;                 // A weight whose shape is against the flag.
  bool is_confirmed_ = false;                 // One is for it.
  bool has_unseen_ = false;                   // One is left out, and might be against it.
  bool has_conv1d_names_ = false;
  bool has_other_transposed_ = false;  // One is transposed without having such a name.
};

}  // namespace ckpt::lora

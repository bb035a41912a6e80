#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/transform.h"
#include "model/contents.h"
#include "model/names.h"

// No file records the types of its layers, so all that a preset knows is in the names and shapes of
// tensors. A layer is named by what its tensors' names start with: "encoder.fc.", or "" at the top.
namespace ckpt {

bool ports(Preset preset);

/// A name up to its last dot, with that dot.
std::string layer_of(std::string_view name);
/// "encoder." for "encoder.fc."
std::string parent_layer(std::string_view layer);
/// "fc" for "encoder.fc."
std::string own_name_of(std::string_view layer);

/// Paddle numbers each layer after its class, so this is "linear" for `linear_3.w_0`, and for its
/// optimizer's `linear_3.w_0_moment1_0`. Empty for a name that the model's author chose.
std::string_view layer_type(std::string_view internal_name);

/// Whether it has elements to read, of a float type that models compute in.
bool holds_floats(const TensorNode& tensor);
/// These read the data.
bool is_all_zeros(const TensorNode& tensor);
bool is_all_ones(const TensorNode& tensor);

struct Norms {
  double euclidean = 0;
  double largest = 0;  ///< The largest magnitude.
};
/// Reads a tensor of floats.
Norms norms_of(const Tensor& tensor);

class TensorsByName {
 public:
  explicit TensorsByName(const Contents& contents);
  /// Empty for null.
  explicit TensorsByName(const Checkpoint* checkpoint);

  bool empty() const { return tensors_.empty(); }
  bool has(const std::string& name) const { return tensors_.contains(name); }
  /// Null if there is none.
  const TensorNode* find(const std::string& name) const;
  /// Empty if there is none.
  Shape shape_of(const std::string& name) const;

  /// Whether there is a tensor in the layer, or in one below it.
  bool has_layer(const std::string& layer) const;
  std::vector<std::string> names_in(const std::string& layer) const;
  /// The own names of the tensors and layers right below it.
  std::set<std::string> children_of(const std::string& layer) const;

  auto begin() const { return tensors_.begin(); }
  auto end() const { return tensors_.end(); }

 private:
  std::map<std::string, const TensorNode*> tensors_;
};

}  // namespace ckpt

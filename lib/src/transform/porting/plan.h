#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "transform/porting/layers.h"
#include "transform/steps.h"

// A preset first decides what becomes of each tensor, family by family of layers, while all still
// have the source's names and shapes. Only then does it change them.
namespace ckpt {

struct TransposeDecision {
  std::optional<bool> transpose;  ///< Unset if the evidence leaves it open.
  std::string reason;
};

/// Why a tensor may not be ported.
struct Doubt {
  enum class Settled { by_hand, by_reference, by_reference_or_rename, by_leaving_out, by_keeping };

  std::string_view text;  ///< A literal. Empty if there is no doubt.
  Settled settled = Settled::by_hand;

  auto operator<=>(const Doubt&) const = default;
};

/// A tensor that only the other framework has.
struct Addition {
  std::string name;
  std::string reason;
  std::optional<Tensor> tensor = {};  ///< Unset: it is a second name of the one that it is beside.
};

/// A tensor of the source, and what becomes of it.
struct Fate {
  std::string name;
  const TensorNode* node = nullptr;
  bool is_entry = false;       ///< Of a dict. An item of a list or an attribute keeps its name.
  std::optional<bool> chosen;  ///< Whether to transpose it, if the user said so.

  std::string target;  ///< Its name in the result, or that of the tensor that it is joined into.
  std::vector<std::string> pieces;  ///< It is cut into these, along its outputs.
  std::vector<std::size_t> joined;  ///< The positions of all that make up `target`, its own too.
  std::optional<Shape> new_shape;
  std::string why_dropped;  ///< Empty if it stays.
  std::vector<Addition> additions;
  std::optional<TransposeDecision> orientation;  ///< Set early if its layer settles it.
  Doubt doubt;

  const Shape& shape() const { return node->view.shape; }
  std::string layer() const { return layer_of(name); }
  std::string_view field() const { return last_part(name); }
  bool is_dropped() const { return !why_dropped.empty(); }
  bool is_transposed() const { return orientation && orientation->transpose == true; }
  /// Whether it is to come out under its own name alone.
  bool stays() const { return target == name && pieces.empty() && !is_dropped(); }
  void rename_field(std::string_view field) { target = layer_of(target).append(field); }
};

class PortPlan {
 public:
  explicit PortPlan(Transformation& transformation);

  /// Null unless it is a dict's entry.
  Fate* find(const std::string& name);
  std::size_t position_of(const Fate& fate) const {
    return static_cast<std::size_t>(&fate - fates.data());
  }

  bool has_reference() const { return job.options.like != nullptr; }
  /// True without a reference.
  bool is_wanted(const std::string& name) const { return !has_reference() || reference.has(name); }
  /// Whether the reference has no such layer, although it has others of the source. If it has none
  /// of them, a prefix is more likely to be the cause.
  bool reference_lacks(const std::string& layer) const {
    return fits_reference_ && !reference.has_layer(layer);
  }

  Transformation& job;
  const bool to_paddle;
  const TensorsByName own;
  const TensorsByName reference;
  std::vector<Fate> fates;            ///< In the order of `named_tensors`.
  std::vector<Addition> newcomers;    ///< For layers of which the source has no tensor.
  bool has_compat_attention = false;  ///< The Paddle model uses `paddle.compat.nn`.

 private:
  std::map<std::string_view, Fate*> entries_;
  bool fits_reference_ = false;
};

/// For each tensor, whether the user said to transpose it or not to.
std::vector<std::optional<bool>> chosen_orientations(const Transformation& job,
                                                     const std::vector<Named>& tensors);

void plan_attention(PortPlan& plan);
void plan_recurrent_layers(PortPlan& plan);
void plan_parametrizations(PortPlan& plan);
void plan_simple_layers(PortPlan& plan);
/// Decides about each matrix that is still open, as far as there is evidence.
void plan_orientations(PortPlan& plan);
/// Needs the orientations.
void plan_gains(PortPlan& plan);

void warn_of_direction(const PortPlan& plan);
void warn_of_doubts(const PortPlan& plan);

/// Stops if an orientation is open. The plan's nodes are stale afterwards.
void apply_orientations(const PortPlan& plan);

/// Puts the tensor into the deepest dict that its name leads to.
void add_by_name(Contents& contents, const std::string& name, const Tensor& tensor);

/// Adds a name that the reference ties to one that is there, and warns of tied names that differ.
void follow_reference_ties(Transformation& job);

}  // namespace ckpt

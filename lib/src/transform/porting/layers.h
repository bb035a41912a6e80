#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "ckpt/transform.h"
#include "model/contents.h"
#include "model/names.h"

// What the steps of a preset know about layers. No file records their types, so it is all in the
// names and shapes of tensors.
namespace ckpt {

bool ports(Preset preset);

/// A name up to its last dot, with that dot.
std::string layer_of(std::string_view name);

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

 private:
  std::unordered_map<std::string, const TensorNode*> tensors_;
};

/// A weight or bias of an RNN, LSTM or GRU. Torch names it `weight_ih_l0`. Paddle has that name
/// too, and `0.cell.weight_ih` for the same variable; for a projection it has only the latter.
struct RecurrentName {
  std::string layer;
  std::string field;  ///< As torch has it: "weight_ih", "bias_hh", or the projection "weight_hr".
  std::int64_t level = 0;
  bool reverse = false;

  static std::optional<RecurrentName> from_flat(std::string_view name);
  static std::optional<RecurrentName> from_cell(std::string_view name);

  bool is_projection() const { return field == "weight_hr"; }
  std::string flat() const;
  /// Cells are named otherwise if `own` shows that the layer has two directions.
  std::string cell(const TensorsByName& own) const;
};

/// What the other framework calls an LSTM's projection, which it holds transposed. Empty if `name`
/// is none, or the reference does not have it that way.
std::string ported_projection(const std::string& name, bool to_paddle, const TensorsByName& own,
                              const TensorsByName& reference);

}  // namespace ckpt

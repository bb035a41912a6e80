#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace ckpt {

/// A weight or bias of an RNN, LSTM or GRU. Torch names it `weight_ih_l0`. Paddle has that flat
/// name too, and `0.cell.weight_ih` for the same variable; for a projection it has only the latter.
struct RecurrentName {
  std::string layer;
  std::string field;  ///< As torch has it: "weight_ih", "bias_hh", or the projection "weight_hr".
  std::int64_t level = 0;
  bool reverse = false;

  static std::optional<RecurrentName> from_flat(std::string_view name);
  static std::optional<RecurrentName> from_cell(std::string_view name);

  bool is_projection() const { return field == "weight_hr"; }
  bool is_bias() const { return field.starts_with("bias"); }
  /// Of the same cell.
  RecurrentName with(std::string other_field) const {
    return {layer, std::move(other_field), level, reverse};
  }
  std::string flat() const;
  std::string cell(bool both_ways) const;
};

}  // namespace ckpt

#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/name_matching.h"
#include "model/names.h"

// Which tensors make up each quantized weight. That is told from names and dtypes alone.
namespace ckpt::quantized {

enum class Scheme : std::uint8_t {
  torch,      ///< The tensor holds its own scales.
  scaled,     ///< `weight`, with a scale beside it.
  packed,     ///< `weight_packed`, of compressed-tensors.
  mx_blocks,  ///< `X_blocks` and `X_scales`.
  qweight,    ///< GPTQ or AWQ.
  bnb_4bit,
  bnb_8bit,
};

enum class Role : std::uint8_t {
  values,
  scales,
  zeros,
  divisor,  ///< Of the scales.
  factor,   ///< Of the scales.
  groups,   ///< The group of each input.
  shape,
  format,
  table,
  factor_table,
};

/// The numbers in it are positions among the checkpoint's `named_tensors`.
struct Weight {
  Scheme scheme = Scheme::scaled;
  std::string name;  ///< What the plain model calls it.
  std::map<Role, std::size_t> parts = {};
  /// The scales of the layer's inputs and outputs.
  std::vector<std::size_t> activations = {};
  /// Tensors beside it that seem to bear on its values, in no way that is known here.
  std::vector<std::size_t> strangers = {};

  std::size_t values() const { return parts.at(Role::values); }
  /// All of the above.
  std::vector<std::size_t> members() const;
};

std::vector<Weight> find_weights(const Graph& graph, const std::vector<Named>& tensors);

/// What the plain model calls a tensor among the packed parameters of one of torch's layers.
std::optional<std::string> name_outside_packed_params(std::string_view name);

/// Whether the last part of a name is one that the scales and zero points of activations have.
bool names_activation_scale(std::string_view last);

inline bool is_float8(DType dtype) {
  return family(dtype) == Family::floating && bit_width(dtype) == 8;
}

inline bool is_float4(DType dtype) {
  return dtype == DType::float4_e2m1fn_x2 || dtype == DType::float4_e2m1fn;
}

}  // namespace ckpt::quantized

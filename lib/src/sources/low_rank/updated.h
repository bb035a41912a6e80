#pragma once

#include <memory>
#include <optional>
#include <string>

#include "ckpt/tensor.h"
#include "sources/low_rank/lazy_numbers.h"

namespace ckpt {

/// Adds scale × left × right to a weight, whose axes after the first count as its columns.
struct LowRankUpdate {
  Tensor left;   ///< [rows, rank]
  Tensor right;  ///< [rank, columns]
  double scale = 1;
  /// If set, each row of the sum is then scaled to the Euclidean length that this gives for it.
  std::optional<Tensor> lengths = {};
  bool lengths_are_of_columns = false;
};

struct UpdateOptions {
  std::string name;  ///< For errors.
  bool allow_overflow = false;
  std::shared_ptr<NumberStore> store;  ///< For the factors that give the lengths.
};

/// The weight with the update, which is computed in float32 (float64 for such a weight) and rounded
/// once. All tensors are floating-point. Unless that is allowed, reading throws where a finite
/// element would become an infinity or a NaN.
Tensor updated(const Tensor& weight, const LowRankUpdate& update, UpdateOptions options);

}  // namespace ckpt

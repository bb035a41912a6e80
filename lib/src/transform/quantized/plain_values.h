#pragma once

#include <set>
#include <string>

#include "transform/steps.h"

// What quantized layers keep in a state dict in the form of tuples and plain values.
namespace ckpt::quantized {

/// Puts the weights and biases in torch's packed parameters where the plain model has them, and
/// returns those tensors. Throws for packed parameters that only torch can read.
std::set<Value> open_packed_params(Transformation& job);

/// Drops the dtype of packed parameters, a bias of None and bitsandbytes' `weight_format`, for
/// these modules, whose names end with a dot.
void drop_layer_notes(Transformation& job, const std::set<std::string>& modules);

/// Counts it as dropped, with a decision.
void note_dropped(Transformation& job, const std::string& name, std::string reason);

}  // namespace ckpt::quantized

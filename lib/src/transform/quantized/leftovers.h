#pragma once

#include <vector>

#include "transform/quantized/settings.h"
#include "transform/quantized/weights.h"

// Nothing that looks quantized may pass for a plain tensor.
namespace ckpt::quantized {

/// Throws, naming the scheme, if the checkpoint has the marks of one that is not supported.
void refuse_other_schemes(const Contents& contents, const std::vector<Named>& tensors);

/// Throws if one of `rest`, the tensors that belong to no weight, looks like a part of one.
/// `is_quantized` says whether the checkpoint or its config has anything that is.
void refuse_leftovers(const Graph& graph, const std::vector<Named>& rest, const Settings& settings,
                      bool is_quantized);

}  // namespace ckpt::quantized

#pragma once

#include <vector>

#include "formats/model_folder/model.h"

namespace ckpt {

/// Makes the config say what is true of the tensors. What the user has set stays.
void update_config(Model& model, const OriginalWeights& original, std::vector<Warning>& warnings);

/// Whether any of its tensors is a quantized weight, or a part of one.
bool has_quantized_tensors(const Model& model);

}  // namespace ckpt

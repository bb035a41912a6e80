#pragma once

#include <vector>

#include "formats/model_folder/model.h"

// A loader makes up the tensors that it does not find, and raises no error.
namespace ckpt {

/// Throws if the tensors are certainly not what the model's loader looks for.
void require_loadable(const Model& model);

/// Warns of the names and shapes that are not those of the weights beside the config.
void warn_of_misfits(const Model& model, const OriginalWeights& original,
                     std::vector<Warning>& warnings);

}  // namespace ckpt

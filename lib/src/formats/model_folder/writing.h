#pragma once

#include "formats/format.h"

namespace ckpt {

/// The weights, config and companion files of a model, an adapter or a pipeline.
OutputPlan write_model_folder(const Contents& contents, const WriteRequest& request);

}  // namespace ckpt

#pragma once

#include "formats/format.h"

namespace ckpt {

/// What a save replaces in a model's folder, and what a run may prune.
FolderRules model_folder_rules();

}  // namespace ckpt

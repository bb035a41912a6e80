#pragma once

#include "formats/format.h"

namespace ckpt {

Format tensorflow_format();

/// Whether it is the `.index` of a checkpoint, damaged or not. Other programs use that suffix too.
bool is_bundle_index(const Input& input);

}  // namespace ckpt

#pragma once

#include "formats/format.h"

namespace ckpt {

/// A folder that `from_pretrained` loads: safetensors beside a config and its companion files.
Format hf_format();

}  // namespace ckpt

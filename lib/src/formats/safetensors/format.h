#pragma once

#include "formats/format.h"

namespace ckpt {

Format safetensors_format();

Contents read_safetensors(const SourcePtr& file);

}  // namespace ckpt

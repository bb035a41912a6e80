#pragma once

#include "formats/format.h"

namespace ckpt {

Format safetensors_format();

}  // namespace ckpt

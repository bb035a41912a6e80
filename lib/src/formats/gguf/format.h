#pragma once

#include "formats/format.h"

namespace ckpt {

Format gguf_format();

}  // namespace ckpt

#pragma once

#include "formats/format.h"

namespace ckpt {

Format paddle_format();
Format paddle_static_format();
Format paddle_binary_format();

}  // namespace ckpt

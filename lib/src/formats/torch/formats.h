#pragma once

#include "formats/format.h"

namespace ckpt {

Format torch_format();
Format pytext_format();

}  // namespace ckpt

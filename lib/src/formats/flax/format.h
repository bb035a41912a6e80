#pragma once

#include "formats/format.h"

namespace ckpt {

Format flax_format();

}  // namespace ckpt

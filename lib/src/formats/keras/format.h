#pragma once

#include "formats/format.h"

namespace ckpt {

Format keras_format();

}  // namespace ckpt

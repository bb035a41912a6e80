#pragma once

#include "formats/format.h"

namespace ckpt {

Format orbax_format();

}  // namespace ckpt

#pragma once

#include "formats/format.h"

namespace ckpt {

Format pickle_format();
Format npz_format();
Format npy_format();

}  // namespace ckpt

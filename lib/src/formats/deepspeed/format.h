#pragma once

#include "formats/format.h"

namespace ckpt {

/// What DeepSpeed's `save_checkpoint` leaves: the top folder, or that of one tag.
Format deepspeed_format();

}  // namespace ckpt

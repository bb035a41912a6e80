#pragma once

#include "formats/format.h"

// Distributed checkpoints: each rank's pieces in files of its own, and a pickle that places them.
namespace ckpt {

Format torch_dcp_format();
Format paddle_dcp_format();

}  // namespace ckpt

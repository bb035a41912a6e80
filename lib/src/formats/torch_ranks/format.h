#pragma once

#include "formats/format.h"

namespace ckpt {

/// A folder with a `torch.save` file of DTensors or ShardedTensors for each rank, named as verl
/// does.
Format torch_ranks_format();

}  // namespace ckpt

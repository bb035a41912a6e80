#pragma once

#include <map>
#include <string>
#include <vector>

#include "model/contents.h"
#include "model/names.h"

// The metadata entry in which torch.distributed.checkpoint records, for each tensor of one file,
// where that lies in the whole tensor. Torch's reader looks up every tensor of the file in it.
namespace ckpt {

/// Says so if the entry shows that the file holds only pieces.
void warn_of_sharding_offsets(Contents& contents);

/// Takes the entry out, with a warning, unless it describes exactly these tensors.
void drop_stale_sharding_info(std::map<std::string, std::string>& metadata,
                              const std::vector<Named>& tensors, std::vector<Warning>& warnings);

}  // namespace ckpt

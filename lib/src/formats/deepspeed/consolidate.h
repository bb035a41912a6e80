#pragma once

#include "ckpt/io.h"
#include "model/contents.h"
#include "storage/folder.h"

namespace ckpt::deepspeed {

/// The model's weights, from the folder of one tag.
Contents consolidate(const Folder& folder, const OpenOptions& options);

}  // namespace ckpt::deepspeed

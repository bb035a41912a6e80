#pragma once

#include "ckpt/checkpoint.h"
#include "ckpt/runtime.h"
#include "training/staging_pool.h"

namespace ckpt {

/// Copies the tensors of `checkpoint` into staging memory, and points them there. Returns once no
/// copy still reads the originals. False, with nothing changed, if they exceed the pool's budget.
bool move_to_staging(Checkpoint& checkpoint, StagingPool& pool, const Runtime& runtime);

}  // namespace ckpt

#pragma once

#include "async/snapshot_pool.h"
#include "ckpt/checkpoint.h"
#include "ckpt/runtime.h"

namespace ckpt {

/// Copies the tensors of `checkpoint` into staging memory, and points them there. Returns once no
/// copy still reads the originals. False, with nothing changed, if they exceed the pool's budget.
/// An `OrderedReads` must cover them.
bool take_snapshot(Checkpoint& checkpoint, SnapshotPool& pool, const Runtime& runtime);

}  // namespace ckpt

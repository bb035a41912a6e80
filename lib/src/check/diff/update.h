#pragma once

#include "ckpt/diff.h"
#include "model/contents.h"

namespace ckpt::diffs {

/// Reads `checkpoint`, and fills in its figures. `previous` may be null.
void measure_update(const Contents* previous, const Contents& checkpoint, const Runtime& runtime,
                    commands::ScannedCheckpoint& scanned);

}  // namespace ckpt::diffs

#pragma once

#include <functional>

#include "distributed/rank_summary.h"

namespace ckpt {

/// Turns `contents`, which is the rank `own`'s, into the whole. `share_of_rank` is asked for each
/// of the other ranks in turn.
void merge_into(Contents& contents, World own, const Placement& placement, const Runtime& runtime,
                const std::function<RankShare(unsigned rank)>& share_of_rank);

/// Whether it has DTensors or ShardedTensors, which say themselves where they belong.
bool records_placements(const Checkpoint& rank);

/// The whole of such ranks, of which `first` is rank 0. `load` is asked for each of the others in
/// turn. `select` runs on the whole, since patterns would match the insides of the pieces.
Checkpoint merge_by_placements(Checkpoint first, unsigned count,
                               const std::function<Checkpoint(unsigned rank)>& load,
                               const std::function<void(Checkpoint& whole)>& select);

}  // namespace ckpt

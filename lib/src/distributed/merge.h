#pragma once

#include <functional>

#include "distributed/rank_summary.h"

namespace ckpt {

/// Turns `contents`, which is the rank `own`'s, into the whole. `share_of_rank` is asked for each
/// of the other ranks in turn.
void merge_into(Contents& contents, World own, const Placement& placement, const Runtime& runtime,
                const std::function<RankShare(unsigned rank)>& share_of_rank);

}  // namespace ckpt

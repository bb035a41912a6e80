#pragma once

#include <string>

#include "training/run_state.h"

namespace ckpt {

void require_valid(const Retention& keep);

/// Removes the recorded checkpoints that `keep` does not, and updates the index.
PruneReport prune_run(const std::string& folder, RunState& state, Retention keep, bool dry_run,
                      bool flush);

RunEntry entry_of(const std::string& folder, const RunRecord& record);

}  // namespace ckpt

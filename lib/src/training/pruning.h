#pragma once

#include <string>

#include "training/run_state.h"

namespace ckpt {

void require_valid(const Retention& keep);

struct Pruning {
  Retention keep;
  std::uint64_t resumable =
      0;  ///< The sequence of the newest checkpoint that is known to be whole.
  bool dry_run = false;
  bool flush = true;
};

/// Removes the recorded checkpoints that are not to be kept, and updates the index.
PruneReport prune_run(const std::string& folder, RunState& state, const Pruning& pruning);

RunEntry entry_of(const std::string& folder, const RunRecord& record);

}  // namespace ckpt

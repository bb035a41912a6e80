#pragma once

#include <string>

#include "run/run_record.h"

namespace ckpt {

void require_valid(const Retention& keep);

struct Pruning {
  Retention keep;
  /// The commit that was just made, and so is whole; in a dry run, the one that would be.
  const RunRecord* saved = nullptr;
  bool dry_run = false;
  bool flush = true;
};

/// Removes the recorded checkpoints that are not to be kept, and updates the index.
PruneReport prune_run(const std::string& folder, const Pruning& pruning, const Runtime& runtime);

}  // namespace ckpt

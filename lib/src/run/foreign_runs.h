#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ckpt/run.h"

// Checkpoints that a run folder has no record of: PyText's, LiBai's, or ours from before all of the
// hidden state was lost. They are known by their names alone.
namespace ckpt {

constexpr std::string_view kCheckpointPrefix = "checkpoint-";

/// Every entry that is named like a checkpoint, in the order in which their writers resume.
std::vector<RunEntry> checkpoints_by_name(const std::string& folder);

std::optional<RunEntry> final_snapshot_by_name(const std::string& folder);

}  // namespace ckpt

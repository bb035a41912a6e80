#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ckpt/run.h"
#include "storage/folder.h"

// Checkpoints that a run folder has no record of: PyText's, LiBai's, or ours from before all of the
// hidden state was lost. They are known by their names alone.
namespace ckpt {

/// Of the final snapshot, before its suffix.
constexpr std::string_view kFinalName = "model";

/// Every entry that is named like a checkpoint, in the order in which their writers resume.
std::vector<RunEntry> checkpoints_by_name(const Folder& run);

std::optional<RunEntry> final_snapshot_by_name(const Folder& run);

}  // namespace ckpt

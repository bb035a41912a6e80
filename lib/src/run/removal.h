#pragma once

#include <string>

#include "run/run_record.h"

// Removing a checkpoint from a run. Nothing here writes or makes a folder, since the disk may be
// full, and nothing depends on renaming a folder.
namespace ckpt {

bool is_one_file(const RunRecord& record);

/// A folder goes in one step if it can be renamed to `aside`. Otherwise the files go one by one,
/// the largest file last. `begun` tells after a failure whether anything went.
void remove_checkpoint(const std::string& folder, const RunRecord& record, const std::string& aside,
                       bool& begun);

/// Whether what is there can be what an interrupted `remove_checkpoint` left.
bool is_rest_of(const std::string& folder, const RunRecord& record, const std::string& manifest);

}  // namespace ckpt

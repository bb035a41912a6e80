#pragma once

#include <string>

#include "run/run_record.h"

// Whether what lies in a run folder is what a record says that we wrote there. Inode numbers and
// times only spare us reading: a copy or a new mount changes them, and then the data decides.
namespace ckpt {

/// Whether the save that left this pending manifest got as far as giving its checkpoint its name.
bool was_committed(const std::string& folder, const RunRecord& record, const std::string& manifest,
                   const Runtime& runtime);

/// Throws unless all of the record's entries are ours to remove. `manifest` is empty if it is lost.
void require_ours(const std::string& folder, const RunRecord& record, const std::string& manifest,
                  const Runtime& runtime);

}  // namespace ckpt

#pragma once

#include <string>

#include "run/run_record.h"

// Whether what lies in a run folder is what a record says that we wrote there. Inode numbers, marks
// and times only spare us reading: a copy or a new mount changes them, and then the data decides.
// A `manifest` is the name of a file of state.
namespace ckpt {

/// Whether the save that left this pending manifest got as far as giving its checkpoint its name.
/// `earlier` are the records of commits before it.
bool was_committed(const RunStore& store, const RunRecord& record, const std::string& manifest,
                   const std::vector<RunRecord>& earlier, const Runtime& runtime);

/// Throws unless all of the record's entries are ours to remove. `manifest` is empty if it is lost.
void require_ours(RunStore& store, const RunRecord& record, const std::string& manifest,
                  const Runtime& runtime);

/// Whether what is there can be what an interrupted removal left.
bool is_rest_of(RunStore& store, const RunRecord& record, const std::string& manifest);

}  // namespace ckpt

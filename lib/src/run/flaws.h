#pragma once

#include <string>
#include <vector>

#include "check/other_files.h"
#include "ckpt/run.h"
#include "storage/run_store.h"

namespace ckpt {

struct Examination {
  std::string flaw;  ///< Why it cannot be resumed from; empty if it can.
  std::vector<UncheckedFile> unchecked = {};
  std::vector<Warning> warnings = {};
  /// Another writer got in between, so the flaw says nothing of what is there now.
  bool was_overtaken = false;
};

/// `manifest_name` is that of a file of state, or is empty. A failure to read is thrown: it is no
/// proof of damage, and falling back on an older checkpoint would lose training unnoticed.
Examination examine(const RunStore& store, const RunEntry& entry, ReadDepth reading,
                    const std::string& manifest_name, const Runtime& runtime);

}  // namespace ckpt

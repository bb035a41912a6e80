#pragma once

#include <string>
#include <vector>

#include "check/other_files.h"
#include "ckpt/run.h"

namespace ckpt {

struct Examination {
  std::string flaw;  ///< Why it cannot be resumed from; empty if it can.
  std::vector<UncheckedFile> unchecked = {};
  std::vector<Warning> warnings = {};
};

/// `manifest` is empty if there is none. A failure to read is thrown: it is no proof of damage,
/// and falling back on an older checkpoint would lose training unnoticed.
Examination examine(const RunEntry& entry, ReadDepth reading, const std::string& manifest,
                    const Runtime& runtime);

}  // namespace ckpt

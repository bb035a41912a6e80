#pragma once

#include <string>
#include <vector>

#include "ckpt/commands.h"

namespace ckpt {

/// Adds a verdict for every checkpoint in or under the paths, in the order of their own paths, and
/// returns the sums and all findings. It takes the options that need no particular checkpoint.
VerifyReport verify_each(const std::vector<std::string>& paths, bool allow_unfinished,
                         const VerifyOptions& options, const Runtime& runtime,
                         std::vector<commands::CheckpointVerdict>& verdicts);

}  // namespace ckpt

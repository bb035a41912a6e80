#pragma once

#include <vector>

#include "cli/arguments.h"
#include "commands/ranks.h"
#include "terminal/console.h"

namespace ckpt::app {

Exit run_inspect(const Arguments& arguments, const Ranks& ranks, Console& console);
Exit run_convert(const Arguments& arguments, const Ranks& ranks, Console& console);
Exit run_save(const Arguments& arguments, const Ranks& ranks, Console& console);
Exit run_verify(const Arguments& arguments, const Ranks& ranks, Console& console);
Exit run_folder_command(const Arguments& arguments, Console& console);
Exit run_formats(Console& console);

/// For `Ranks::read`: opens that path. Both arguments must outlive the result.
Ranks::Load opening(const std::string& path, const OpenOptions& options);

/// Applies `transforms`, with the reference that `--like` names, and passes on all warnings.
std::vector<Decision> apply_transforms(Checkpoint& checkpoint, Transforms transforms,
                                       const std::string& like, Console& console);

}  // namespace ckpt::app

#pragma once

#include <vector>

#include "arguments.h"
#include "console.h"

namespace ckpt::app {

Exit run_inspect(const Arguments& arguments, Console& console);
Exit run_convert(const Arguments& arguments, Console& console);
Exit run_save(const Arguments& arguments, Console& console);
Exit run_verify(const Arguments& arguments, Console& console);
Exit run_folder_command(const Arguments& arguments, Console& console);
Exit run_formats(Console& console);

/// Applies `transforms`, with the reference that `--like` names, and passes on all warnings.
std::vector<Decision> apply_transforms(Checkpoint& checkpoint, Transforms transforms,
                                       const std::string& like, Console& console);

}  // namespace ckpt::app

#pragma once

#include <string>
#include <vector>

#include "ckpt/error.h"
#include "storage/local/local_folder.h"

namespace ckpt {

/// Warns of files in a model's folder that a loader takes instead of `written`, which is a file of
/// weights or an index. `removed` will be gone by then.
void warn_of_shadows(const FolderView& folder, const std::string& written,
                     const std::vector<std::string>& removed, std::vector<Warning>& warnings);

}  // namespace ckpt

#pragma once

#include <string>
#include <vector>

#include "ckpt/error.h"
#include "storage/folder.h"

namespace ckpt {

/// Warns of files in a model's folder that a loader takes instead of `written`, which is a file of
/// weights or an index. `removed` will be gone by then.
void warn_of_shadows(const Folder& folder, const std::string& written,
                     const std::vector<std::string>& removed, std::vector<Warning>& warnings);

}  // namespace ckpt

#pragma once

#include <string>
#include <vector>

#include "ckpt/error.h"

namespace ckpt {

/// The entry that writing to `path` replaces: where its symbolic links end, whether or not
/// something is there. A link to a Hub cache's blob is itself replaced, and a blob is refused.
std::string write_path(const std::string& path, std::vector<Warning>* warnings = nullptr);

}  // namespace ckpt

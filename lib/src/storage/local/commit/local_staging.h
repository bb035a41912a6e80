#pragma once

#include <memory>
#include <string>

#include "storage/staging.h"

namespace ckpt {

/// Makes the folder if need be, and clears up after saves that were killed there.
std::unique_ptr<Staging> stage_in(const std::string& folder, bool flush, const Runtime& runtime);

}  // namespace ckpt

#pragma once

#include <string>
#include <vector>

#include "formats/format.h"

namespace ckpt {

/// Warns of the bookkeeping that `format` has no place for, and of other likely surprises.
void warn_of_losses(const Contents& contents, const Format& format, std::vector<Warning>& warnings);

/// Points to `--root` if this looks like a training checkpoint; empty if it does not.
std::string root_suggestion(const Contents& contents);

}  // namespace ckpt

#pragma once

#include "storage/location.h"

namespace ckpt {

/// Whether an interrupted commit has yet to replace or remove the entry, or something in it. Other
/// programs then see other files there than a `Folder` shows.
bool awaits_commit(const Location& location);

}  // namespace ckpt

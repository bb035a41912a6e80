#pragma once

#include "storage/run_store.h"

namespace ckpt {

/// Removing a checkpoint from it writes nothing and makes no folder, since the disk may be full,
/// and does not depend on renaming a folder.
std::unique_ptr<RunStore> local_run_store(std::string folder, const Runtime& runtime, bool flush);

}  // namespace ckpt

#pragma once

#include <string>

#include "ckpt/tensor.h"

namespace ckpt {

/// A file's bytes as they are now: a read throws once the file has been written to. Any number may
/// exist. Those that `PooledDescriptor` holds open stay readable when they are replaced, and the
/// others then throw too. A pipe is first copied to a temporary file.
SourcePtr open_file(const std::string& path);

SourcePtr open_standard_input();

}  // namespace ckpt

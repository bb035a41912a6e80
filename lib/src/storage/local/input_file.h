#pragma once

#include <string>

#include "ckpt/tensor.h"

namespace ckpt {

/// A file's bytes as they are now: a read throws once the file has been written to. Any number may
/// exist. Those that `PooledDescriptor` holds open stay readable when they are replaced, and the
/// others then throw too. A pipe, or "-" for standard input, is first copied to a temporary file.
SourcePtr open_file(const std::string& path);

/// A whole text file, as UTF-8.
std::string read_text(const Source& file);
std::string read_text_file(const std::string& path);

}  // namespace ckpt

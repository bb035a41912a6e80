#pragma once

#include <string>

#include "ckpt/tensor.h"

namespace ckpt {

/// All of a file that is to be parsed in memory, as it is.
std::string read_bytes(const Source& file);

/// Likewise, as UTF-8. A byte-order mark is dropped, and UTF-16 that has one is converted. Text in
/// any other encoding is damage.
std::string read_text(const Source& file);
std::string read_text_file(const std::string& path);

}  // namespace ckpt

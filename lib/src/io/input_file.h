#pragma once

#include <string>

#include "ckpt/tensor.h"

namespace ckpt {

/// A file's bytes. Only the most recently used files are kept open, so any number may exist; one
/// that was replaced in the meantime is an error. A pipe, or "-" for standard input, is first
/// copied to a temporary file.
SourcePtr open_file(const std::string& path);

/// A whole text file, as UTF-8.
std::string read_text(const Source& file);
std::string read_text_file(const std::string& path);

}  // namespace ckpt

#pragma once

#include <optional>

#include "formats/format.h"

// Checkpoints inside compressed files and archives. No format knows of them.
namespace ckpt {

/// Whether it starts like a file that is compressed or a tar, in a way that we read.
bool is_compressed_or_tar(const Input& input);

/// What a compressed file or an archive holds. Unset for any other input, and for a zip that is
/// itself in some format.
std::optional<Contents> read_wrapped(Input& input);

}  // namespace ckpt

#pragma once

#include <optional>

#include "formats/format.h"

namespace ckpt {

/// Rekeys the tensors that have the chosen kind of name beside their key. That flattens.
void use_paddle_names(Contents& contents, PaddleNames names);

/// For the static formats, whose loaders look tensors up by their internal names.
std::optional<Contents> with_internal_names(const Contents& contents, const WriteRequest& request);

}  // namespace ckpt

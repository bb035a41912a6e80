#pragma once

#include <optional>

#include "formats/format.h"

namespace ckpt {

/// Paddle writes a variable once for each of its names, so only the data shows that two are one.
bool have_same_data(const Tensor& a, const Tensor& b);

/// Rekeys the tensors that have the chosen kind of name beside their key. That flattens.
void use_paddle_names(Contents& contents, PaddleNames names);

/// For the static formats, whose loaders look tensors up by their internal names.
std::optional<Contents> with_internal_names(const Contents& contents, const WriteRequest& request);

}  // namespace ckpt

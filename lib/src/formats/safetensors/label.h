#pragma once

#include "formats/format.h"

namespace ckpt {

/// Warns if the metadata's `format`, which loaders go by, would not fit the weights.
void warn_of_label(const Contents& contents, const WriteRequest& request);

}  // namespace ckpt

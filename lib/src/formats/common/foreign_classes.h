#pragma once

#include "model/contents.h"

namespace ckpt {

/// Adds to `contents.foreign_classes` whatever Python would import for this pickle beyond the
/// helpers of `framework`, and warns of those that run code. The whole pickle counts, not only what
/// its result leads to.
void list_foreign_classes(Contents& contents, Framework framework);

}  // namespace ckpt

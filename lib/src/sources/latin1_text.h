#pragma once

#include <cstdint>

#include "ckpt/runtime.h"
#include "ckpt/tensor.h"

// Protocol 2's text for bytes. A byte takes one or two there, so each direction needs one pass
// over the data to index it.
namespace ckpt {

/// The `size` bytes that `text` stands for. The pass is made by the first read.
SourcePtr latin1_decoded(SourcePtr text, std::uint64_t size);

/// Likewise, of an unknown size. The pass is made here.
SourcePtr latin1_decoded(SourcePtr text);

/// The text for `bytes`. The pass is made here, since it gives the size.
SourcePtr latin1_encoded(SourcePtr bytes, const Runtime& runtime);

}  // namespace ckpt

#pragma once

#include "ckpt/tensor.h"

namespace ckpt {

/// `dense_bytes` for a view that is not contiguous, and whose storage is remote.
SourcePtr dense_bytes_of_remote_view(const Tensor& tensor);

}  // namespace ckpt

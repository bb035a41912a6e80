#pragma once

#include <functional>
#include <memory>

#include "formats/torch/storages.h"
#include "model/contents.h"

namespace ckpt {

struct StoredBytes {
  SourcePtr data;
  bool big_endian = false;
};

using StorageLookup = std::function<StoredBytes(const StorageId&)>;

/// Replaces the calls of torch's rebuild functions with tensors.
void lift_torch_values(Contents& contents, const StorageLookup& lookup);

}  // namespace ckpt

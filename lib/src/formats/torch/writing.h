#pragma once

#include "formats/format.h"

namespace ckpt {

OutputPlan write_torch(const Contents& contents, const WriteRequest& request);

/// A pickle as `pickle.dump` makes of torch's tensors, which has their storages inside it.
PlannedBytes pickle_with_torch_tensors(const Graph& graph, Value root, const WriteRequest& request);

}  // namespace ckpt

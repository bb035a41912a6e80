#pragma once

#include "formats/format.h"

namespace ckpt {

OutputPlan write_torch(const Contents& contents, const WriteRequest& request);

/// What `torch.save` makes of one value.
PlannedBytes torch_zip_of(const Graph& graph, Value root, const Runtime& runtime);

/// Whether torch gets it back as a `torch.Tensor`, and not as a NumPy array or a storage.
bool is_torch_tensor(const Graph& graph, Value value);

/// A pickle as `pickle.dump` makes of torch's tensors, which has their storages inside it.
PlannedBytes pickle_with_torch_tensors(const Graph& graph, Value root, const WriteRequest& request);

}  // namespace ckpt

#pragma once

#include "formats/format.h"

// The pickle of no framework's own saver: a file by itself, or the data of an array of objects.
namespace ckpt {

/// Lifts torch's tensors too, if it has any; its framework is then torch.
void finish_plain_pickle(Contents& contents);

/// `format`, widened to hold whatever `finish_plain_pickle` has brought into `contents`.
Format holding_pickled_values(Format format, const Contents& contents);

/// With torch's own tensors if `framework` is torch, and otherwise with NumPy arrays.
PlannedBytes write_plain_pickle(const Graph& graph, Value root, Framework framework,
                                const WriteRequest& request);

}  // namespace ckpt

#pragma once

#include "model/graph.h"

namespace ckpt {

/// Replaces pickled arrays of numbers with tensors marked `bare_array`, and NumPy scalars with
/// plain values. Other arrays stay objects, respelled so that NumPy 1 and 2 both load them.
void lift_numpy_values(Graph& graph);

/// What a 0-d array of objects holds, which is how `numpy.save` wraps a dict; otherwise `value`.
Value unwrap_object_array(const Graph& graph, Value value);

}  // namespace ckpt

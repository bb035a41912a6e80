#pragma once

#include <span>

#include "model/graph.h"

namespace ckpt {

/// The NumPy scalar that this call makes, as a new node; `kAbsent` for another call.
Value numpy_scalar(Graph& graph, Value callable, std::span<const Value> arguments);

/// A NumPy array among its framework's own tensors.
inline constexpr Annotation kBareArray{"bare-array"};

/// Replaces pickled arrays of numbers with tensors marked `kBareArray`, subclasses too, and NumPy
/// scalars with plain values. Other arrays stay objects, respelled so that NumPy 1 and 2 both load
/// them.
void lift_numpy_values(Graph& graph);

/// What a 0-d array of objects holds, which is how `numpy.save` wraps a dict; otherwise `value`.
Value unwrap_object_array(const Graph& graph, Value value);

/// The opposite: `value` if it is a NumPy array, and otherwise a 0-d array that holds it.
Value wrap_in_object_array(Graph& graph, Value value);

/// Of a tensor's `array_call`, which then holds a mask in the order of its elements.
bool is_masked_array_call(const Graph& graph, Value call);

}  // namespace ckpt

#pragma once

#include <string>

#include "model/graph.h"

// NumPy's scalars, which are plain numbers in a graph.
namespace ckpt {

/// The number in a tensor of one element, which is not complex.
Value add_number(Graph& graph, const Tensor& scalar);

/// The element that a number marked as a NumPy scalar stands for.
std::string scalar_bytes(const Graph& graph, Value number);

}  // namespace ckpt

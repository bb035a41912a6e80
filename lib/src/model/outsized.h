#pragma once

#include <string>

#include "model/tensor_node.h"

// A few bytes can describe a view of any size, as `expand` makes. Past a limit such a view is still
// listed, and written to torch as the view that it is, but its elements are not read out.
namespace ckpt {

bool is_outsized(const Tensor& view);

/// The tensor as it is, if it can be read out. Otherwise with each axis that only repeats cut to
/// one element, and if even that is too large, a "limit" error.
Tensor without_repeats(const TensorNode& tensor);

/// Throws a "limit" error unless the tensor can be read out.
void require_readable(const TensorNode& tensor);

/// What the limit is, for a list of things that cannot be written.
std::string expansion_limit_text();

}  // namespace ckpt

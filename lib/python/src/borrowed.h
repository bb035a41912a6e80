#pragma once

#include <nanobind/nanobind.h>

#include "ckpt/tree.h"
#include "memory.h"

namespace ckpt::python {

/// A checkpoint over the memory of a Python value's tensors, which it keeps alive.
/// It is made and destroyed with the GIL held.
class Borrowed {
 public:
  /// `adapt(value, within, hashed, name)` describes whatever is not one of Python's own values, in
  /// the terms of `ckpt._terms`. `within` is the `Call` of the enclosing object, or None.
  Borrowed(nb::handle value, nb::handle adapt);

  const Checkpoint& checkpoint() const { return checkpoint_; }

 private:
  TensorMemory memory_;
  Checkpoint checkpoint_;
};

}  // namespace ckpt::python

#pragma once

#include <nanobind/nanobind.h>

#include "ckpt/tensor.h"

namespace ckpt::python {

/// A tensor's elements in C order.
struct Data {
  SourcePtr bytes;
};

/// Open checkpoints, their tensors, and memory to read those into.
void bind_loading(nanobind::module_& module);

}  // namespace ckpt::python

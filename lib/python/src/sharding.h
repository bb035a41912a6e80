#pragma once

#include <nanobind/nanobind.h>

namespace ckpt::python {

void bind_sharding(nanobind::module_& module);

}  // namespace ckpt::python

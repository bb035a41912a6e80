#pragma once

#include <nanobind/nanobind.h>

namespace ckpt::python {

/// `Command`: one call with its options, whose messages name those as keywords.
void bind_commands(nanobind::module_& module);

}  // namespace ckpt::python

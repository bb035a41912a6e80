#pragma once

#include <nanobind/nanobind.h>

#include "ckpt/tree.h"

namespace ckpt::python {

/// The Python value of an exact tree. What Python has no value for is made by the methods `tensor`,
/// `left_out`, `foreign` and `reference` of `maker`.
nanobind::object to_python(const Tree& tree, nanobind::handle maker);

}  // namespace ckpt::python

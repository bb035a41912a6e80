#pragma once

#include <nanobind/nanobind.h>

#include "ckpt/io.h"

namespace ckpt::python {

/// Writes to a Python file object from any thread, and keeps it alive.
Stream stream_to(nanobind::handle file);

}  // namespace ckpt::python

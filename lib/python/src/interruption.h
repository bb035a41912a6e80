#pragma once

#include <nanobind/nanobind.h>

namespace ckpt::python {

/// Calls `work` so that SIGINT cancels its remote requests, and still reaches Python's handler.
/// Only for the main thread, and only while that handler raises `KeyboardInterrupt`.
nanobind::object call_interruptibly(const nanobind::callable& work);

}  // namespace ckpt::python

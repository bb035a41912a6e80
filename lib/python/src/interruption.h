#pragma once

#include <nanobind/nanobind.h>

#include <atomic>

namespace ckpt::python {

/// Calls `work` so that SIGINT cancels the library's work, and still reaches Python's handler.
/// Only for the main thread, and only while that handler raises `KeyboardInterrupt`.
nanobind::object call_interruptibly(const nanobind::callable& work);

/// For `Runtime::cancelled`. Null unless this thread is in such a call.
const std::atomic<bool>* interrupt_flag();

}  // namespace ckpt::python

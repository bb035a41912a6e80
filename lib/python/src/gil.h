#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

namespace ckpt::python {

/// Releases the GIL while it lives.
class GilRelease {
 public:
  GilRelease() : state_(PyEval_SaveThread()) {}
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;

  ~GilRelease() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      // Before 3.14, Python ends a daemon thread that wakes during shutdown by unwinding it, which
      // would abort the process from here. Later versions leave it asleep, and so do we.
      while (true) ::pause();
    }
  }

 private:
  PyThreadState* state_;
};

using WithoutGil = nanobind::call_guard<GilRelease>;

}  // namespace ckpt::python

// What no machine with a working GPU can show.
#include "async/stand_in/machine.h"
#include "ckpt/async.h"
#include "support/helpers.h"

namespace ckpt::test {

TEST_CASE("CUDA: a runtime that cannot start gives its version and the driver's", "[training]") {
  const auto error_on = [](Machine other) {
    machine = other;
    std::string error = error_from([] { cuda_memory(&machine, 1); });
    machine = {};
    return error;
  };
  const std::string too_old = error_on({.driver_version = 12040});
  CHECK_HAS(too_old, "unsupported: there is no CUDA device to use");
  CHECK_HAS(too_old, "the driver is for CUDA 12.4, and this ckpt has the runtime of CUDA 13.0");
  CHECK_HAS(error_on({.driver_version = 0}), "no driver is installed");
  CHECK_HAS(error_on({.devices = 0}), "unsupported: there is no CUDA device to use");
}

}  // namespace ckpt::test

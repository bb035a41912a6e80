#pragma once

namespace ckpt::test {

/// A function of the CUDA driver, by its name in the library; null if there is no driver.
/// `ckpt_tests` has the real one, and `ckpt_stand_in_tests` a stand-in.
void* driver_function(const char* name);

}  // namespace ckpt::test

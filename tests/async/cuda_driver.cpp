#include "async/cuda_driver.h"

#include <dlfcn.h>

namespace ckpt::test {

void* driver_function(const char* name) {
  static void* const library = ::dlopen("libcuda.so.1", RTLD_NOW);
  return library != nullptr ? ::dlsym(library, name) : nullptr;
}

}  // namespace ckpt::test

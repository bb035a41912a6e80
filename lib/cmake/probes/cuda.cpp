#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstdlib>

static_assert(CUDART_VERSION >= 11030, "cudaGetDriverEntryPoint is needed");

int main() {
  int version = 0;
  return cudaRuntimeGetVersion(&version) == cudaSuccess ? EXIT_SUCCESS : EXIT_FAILURE;
}

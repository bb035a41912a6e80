#include "distributed/mpi/mpi_loader.h"

#include <dlfcn.h>

#include <cstdlib>

#include "base/error.h"
#include "storage/local/entries.h"
#include "storage/path.h"

namespace ckpt {
namespace {

// Beside the program in a build folder, or wherever it was installed or moved to with it.
std::string find_module() {
  if (const char* chosen = std::getenv("CKPT_MPI_MODULE"); chosen != nullptr && *chosen != '\0')
    return chosen;
  const std::string own = parent_of(follow_links("/proc/self/exe"));
  for (const std::string& folder : {own, join_path(own, CKPT_MODULES_FROM_PROGRAMS)}) {
    std::string path = join_path(folder, "libckpt_mpi.so");
    if (path_type(path) == PathType::file) return path;
  }
  fail_unsupported(
      "{} needs the module libckpt_mpi.so, which is built where MPI is installed (on Debian, "
      "libopenmpi-dev); build ckpt there, or name the module in CKPT_MPI_MODULE",
      Option::mpi);
}

}  // namespace

std::unique_ptr<Transport> open_mpi_transport() {
  const std::string path = find_module();
  // Global, since MPI's own plug-ins look for its symbols. It is never unloaded.
  void* module = ::dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);
  void* symbol = module != nullptr ? ::dlsym(module, kOpenTransport) : nullptr;
  if (symbol == nullptr) fail_unsupported("the MPI module cannot be loaded: {}", ::dlerror());
  std::unique_ptr<Transport> transport(reinterpret_cast<OpenTransport>(symbol)());
  if (!transport)
    fail_unsupported("MPI is already finalised, or does not allow MPI_THREAD_SERIALIZED");
  return transport;
}

}  // namespace ckpt

#pragma once

#include <memory>

#include "distributed/mpi/transport.h"

namespace ckpt {

/// Loads the MPI module and joins the job. Throws if there is no module, or it cannot be loaded.
std::unique_ptr<Transport> open_mpi_transport();

}  // namespace ckpt

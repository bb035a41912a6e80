#pragma once

#include <hdf5.h>

#include <cstdint>
#include <functional>

#include "ckpt/tensor.h"

namespace ckpt::hdf5 {

/// Opens `source` as an HDF5 file, calls `work` with it, and closes it. Returns where the file says
/// that it ends. Only one call may run at a time.
std::uint64_t with_file(const Source& source, const std::function<void(hid_t file)>& work);

}  // namespace ckpt::hdf5

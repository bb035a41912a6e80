#pragma once

#include <hdf5.h>

#include "formats/keras/hdf5/module/interface.h"

namespace ckpt::hdf5 {

/// Sets the dtype, byte order and `is_opaque` for a type of numbers, and refuses any other.
void describe_numbers(hid_t type, Dataset& dataset);

}  // namespace ckpt::hdf5

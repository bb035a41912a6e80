#pragma once

#include <hdf5.h>

#include "formats/keras/hdf5/module/raw_file.h"

namespace ckpt::hdf5 {

/// Every group and dataset of an open file.
std::vector<Object> walk_file(hid_t file, const RawFile& raw, const Wanted& wanted);

}  // namespace ckpt::hdf5

#pragma once

#include "formats/keras/hdf5/module/raw_file.h"

namespace ckpt::hdf5 {

/// Throws unless the sizes in the header of that group or dataset, and in its trees, fit.
///
/// HDF5 trusts them, and crashes or loops if one is wrong. Keras writes the oldest kind of header,
/// which has no checksum to stop that. The newer kind has one, and is left to HDF5: for that,
/// this returns false.
bool guard_object(const RawFile& file, std::uint64_t address);

}  // namespace ckpt::hdf5

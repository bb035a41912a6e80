#pragma once

#include "formats/keras/hdf5/module/interface.h"
#include "sources/inflated.h"

// These load the module at the first call. If it is not installed, the error names it.

namespace ckpt::hdf5 {

Listing list_file(const Source& file, const Wanted& wanted);

/// "a.b" for the path "a/b".
std::string name_of_path(std::string path);

/// A dataset of numbers. Unless it is a plain range of the file, each part that is read is first
/// unpacked into the spool.
Tensor dataset_tensor(const SourcePtr& file, const Object& object,
                      const std::shared_ptr<InflationSpool>& spool);

}  // namespace ckpt::hdf5

#pragma once

#include "storage/local/descriptor.h"

namespace ckpt {

/// A file in the temporary folder that has no name, so that nothing is ever left behind.
Descriptor make_temporary_file();

}  // namespace ckpt

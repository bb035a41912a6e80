#pragma once

#include "storage/remote/http/module/interface.h"

namespace ckpt::http {

/// Loads the module at the first call. If it is not installed, the error names it.
const Network& network();

}  // namespace ckpt::http

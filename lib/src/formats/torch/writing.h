#pragma once

#include "formats/format.h"

namespace ckpt {

OutputPlan write_torch(const Contents& contents, const WriteRequest& request);

}  // namespace ckpt

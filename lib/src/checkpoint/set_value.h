#pragma once

#include <string_view>

#include "model/contents.h"

namespace ckpt {

/// As `Checkpoint::set_json`, for a value that is in the graph already.
void set_value(Checkpoint& checkpoint, std::string_view name, Value value);

}  // namespace ckpt

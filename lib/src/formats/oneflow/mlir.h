#pragma once

#include <string_view>
#include <vector>

#include "formats/common/program.h"

namespace ckpt {

/// The `oneflow.variable` operations of a graph's MLIR text.
std::vector<Declaration> mlir_variables(std::string_view text);

}  // namespace ckpt

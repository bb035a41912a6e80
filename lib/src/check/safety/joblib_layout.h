#pragma once

#include <cstdint>
#include <vector>

#include "codecs/pickle_reader.h"

namespace ckpt {

/// Where `joblib.load` finds arrays between the opcodes of the pickle at `offset`. That depends on
/// values, so this asks the reader. Throws if Python could arrive at other values than it does.
std::vector<JoblibArray> joblib_layout(const SourcePtr& source, std::uint64_t offset);

}  // namespace ckpt

#pragma once

#include <functional>
#include <string_view>

#include "ckpt/tensor.h"

// A LevelDB table: sorted keys and values, in blocks that have CRCs.

namespace ckpt {

bool ends_like_table(const Source& file);

using TableVisitor = std::function<void(std::string_view key, std::string_view value)>;

/// Calls `visit` for each key in order. If it then throws, some may have been left out.
void read_table(const Source& file, const TableVisitor& visit);

}  // namespace ckpt

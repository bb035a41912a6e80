#pragma once

#include <string_view>
#include <vector>

#include "base/message.h"
#include "model/names.h"

namespace ckpt {

/// A dict of `entries`, of the same type and with the same attributes as `like` if that is a flat
/// dict too. Two entries of one name are a usage error, which says that `step` caused it.
Value add_flat_dict(Graph& graph, const std::vector<Named>& entries, Value like,
                    const Message& step);

}  // namespace ckpt

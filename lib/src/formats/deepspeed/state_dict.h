#pragma once

#include <string_view>
#include <unordered_map>

#include "formats/deepspeed/flat_data.h"
#include "model/contents.h"

namespace ckpt::deepspeed {

/// Those of a dict of parameters; none if it is absent or None.
std::unordered_map<std::string_view, Value> entries_by_name(const Graph& graph, Value dict,
                                                            std::string_view what);

/// Adds the model's state dict to the graph of its model file: `weights`, what only the file's
/// `module` has, and the ties. At stage 3, that `module` has placeholders for the parameters.
Value add_state_dict(Contents& model, const Weights& weights, bool has_placeholders);

}  // namespace ckpt::deepspeed

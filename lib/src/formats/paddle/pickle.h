#pragma once

#include <string_view>

#include "formats/format.h"

// The pickle that `paddle.save` writes.
namespace ckpt {

constexpr std::string_view kNameTableKey = "StructuredToParameterName@@";
constexpr std::string_view kSliceTableKey = "UnpackBigParamInfor@@";
constexpr std::string_view kStateDictMetadataKey = "__paddle_state_dict_metadata__";

bool has_paddle_suffix(std::string_view name);
bool has_paddle_markers(const Contents& pickled);
/// Turns a pickle's arrays into tensors as `paddle.load` would, and takes out the bookkeeping.
void lift_paddle_values(Contents& pickled);

struct PaddlePickling {
  bool with_names = true;    ///< Record internal names, where tensors have them.
  bool force_names = false;  ///< Even where none has, so that the content says that it is Paddle's.
  bool with_slices = true;   ///< Cut large arrays at protocols 2 and 3.
};

PlannedBytes write_paddle_pickle(const Graph& graph, Value root, const WriteRequest& request,
                                 PaddlePickling pickling);

Abilities paddle_pickle_abilities();
/// Their `name_problem`.
std::string_view reserved_name_problem(std::string_view name);
/// False for an array that no tensor could have been saved as, such as NumPy's random state.
bool can_be_paddle_tensor(const TensorNode& array);

/// `paddle`, widened for a state dict that came from there with its name table: `paddle.load` looks
/// at nothing else in such a file, so any value may stand beside the tensors.
std::optional<Format> paddle_with_name_table(const Contents& contents);

}  // namespace ckpt

#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "model/contents.h"
#include "model/names.h"

// What the other steps have to know of quantized weights.
namespace ckpt::quantized {

/// The weight that a tensor is kept or left out with.
struct Leader {
  std::string stored_name;
  std::string plain_name;
  /// The tensor may have nothing to do with the weight, so it can be left out on its own.
  bool is_doubtful = false;
};

/// By the name of each tensor that belongs to a quantized weight, its values included.
using Leaders = std::unordered_map<std::string, Leader>;

Leaders leaders_in(const Graph& graph, Value root);

/// Warns if a cast is aimed at the values of quantized weights. `is_aimed_at` goes with `tensors`.
void warn_of_cast(Contents& contents, const std::vector<Named>& tensors,
                  const std::vector<bool>& is_aimed_at);

/// For a cast to come, which would no longer see that these weights have scales: warns if
/// `selected`, a part of the checkpoint, has values without them.
void warn_of_scales_left_out(Contents& contents, Value selected);

}  // namespace ckpt::quantized

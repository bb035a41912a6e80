#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ckpt {

/// "did you mean 'torch'?", with those of `names` that are nearest to `typed`, or `otherwise` if
/// none is near. A name is near if it differs by a slip or two, or if `typed` is the start of one
/// of its words. Letter case, leading dashes and `_` for `-` make no difference.
std::string did_you_mean(std::string_view typed, const std::vector<std::string>& names,
                         std::string_view otherwise = {});

}  // namespace ckpt

#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/error.h"

namespace ckpt {

/// `write_in_place_if_needed`, for a local path.
std::optional<std::vector<Warning>> write_unreplaceable_file(const std::string& path,
                                                             std::string_view text);

}  // namespace ckpt

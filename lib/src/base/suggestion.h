#pragma once

#include <cstddef>

#include "ckpt/suggestion.h"

namespace ckpt {

/// The letters to add, drop, change or swap to make one text of the other, or `most` + 1 if more.
std::size_t edit_distance(std::string_view a, std::string_view b, std::size_t most);

/// "; did you mean 'torch'?", to end a message with. Empty if no name is near.
std::string suggestion_clause(std::string_view typed, const std::vector<std::string>& names);

}  // namespace ckpt

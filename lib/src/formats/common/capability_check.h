#pragma once

#include <string>
#include <vector>

#include "formats/format.h"

namespace ckpt {

/// One reason why a format cannot hold some values, with all the values that it applies to.
struct Obstacle {
  std::string problem;  ///< "bfloat16 tensors"
  std::vector<Remedy> remedies;
  std::vector<std::string> first_names = {};
  std::uint64_t count = 0;
};

/// Compares a checkpoint with a format's statement of what it can hold.
std::vector<Obstacle> find_obstacles(const Contents& contents, const Format& format);

/// The format's wider variant if that holds more of the checkpoint; otherwise the format itself.
Format fitting_variant(const Contents& contents, const Format& format);

/// Throws an error that lists the obstacles, if any, and the formats that have none for the
/// `original`, which is the checkpoint before it was adapted to this format.
void require_holdable(const Contents& contents, const Format& format, const Contents& original);

}  // namespace ckpt

#pragma once

#include <string>
#include <vector>

#include "ckpt/ranks.h"
#include "model/contents.h"
#include "model/names.h"

namespace ckpt {

/// How one tensor is spread over the ranks.
struct Spread {
  enum class Way : std::uint32_t { replica, split, partial };
  Way way = Way::replica;
  std::uint32_t axis = 0;

  auto operator<=>(const Spread&) const = default;
};

/// One for each of `tensors`, which are the contents' `named_tensors`. Throws on a rule that does
/// not fit a tensor, and on one that matches none unless that is allowed.
std::vector<Spread> spreads_of(const Contents& contents, const std::vector<Named>& tensors,
                               const Placement& placement, std::vector<Warning>& warnings);

}  // namespace ckpt

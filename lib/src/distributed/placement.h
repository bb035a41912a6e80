#pragma once

#include <string>
#include <tuple>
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
  Shape sections = {};  ///< The proportions of those along the axis; just one unless it is fused.

  auto operator<=>(const Spread&) const = default;
  static auto fields(auto& self) { return std::tie(self.way, self.axis, self.sections); }
};

/// One for each of `tensors`, which are the contents' `named_tensors`. Throws on a rule that does
/// not fit a tensor, and on one that matches none unless that is allowed.
std::vector<Spread> spreads_of(const Contents& contents, const std::vector<Named>& tensors,
                               const Placement& placement, std::vector<Warning>& warnings);

/// The sections of a split tensor, or of one rank's part of it. Throws a usage error unless the
/// axis divides into them.
std::vector<Tensor> sections_of(const Tensor& tensor, const Spread& spread);

}  // namespace ckpt

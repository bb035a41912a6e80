#pragma once

#include <optional>

#include "ckpt/diff.h"
#include "model/contents.h"

namespace ckpt::diffs {

/// Fills in the tensors, the values and the sums, by the rules that `compare` goes by. Damage and
/// an unfinished save are thrown.
void find_changes(const Contents& before, const Contents& after, std::optional<std::uint64_t> depth,
                  const Runtime& runtime, commands::DiffReport& report,
                  std::vector<Warning>& warnings);

}  // namespace ckpt::diffs

#pragma once

#include <vector>

#include "model/contents.h"

namespace ckpt::diffs {

/// A model's config does not count in a comparison, but whoever asks what changed wants to know.
void warn_of_config_changes(const Contents& before, const Contents& after,
                            std::vector<Warning>& warnings);

}  // namespace ckpt::diffs

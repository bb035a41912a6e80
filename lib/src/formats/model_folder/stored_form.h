#pragma once

#include <optional>
#include <vector>

#include "formats/format.h"

// Where a folder's files differ from the model that its loader makes of them: transformers stores
// no tied head, and PaddleNLP stores bfloat16 as uint16.
namespace ckpt {

/// The checkpoint as its files will hold it. Unset if that is no different.
std::optional<Contents> as_stored(const Contents& contents, const WriteRequest& request);

/// `own` as its loader would see it, as far as that matters in a comparison with `other`. Unset if
/// that is no different.
std::optional<Contents> as_loaded(const Contents& own, const Contents& other,
                                  std::vector<Warning>& warnings);

}  // namespace ckpt

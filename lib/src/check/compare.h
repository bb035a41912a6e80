#pragma once

#include <optional>

#include "ckpt/verify.h"
#include "model/contents.h"

namespace ckpt {

/// Every difference in names, dtypes, shapes, bits, plain values and traits. Order, container
/// types, ties and bookkeeping do not count. What only one side has a place for is named in a
/// warning. Checksums are not checked here.
VerifyReport compare(const Contents& expected, const Contents& actual,
                     std::optional<Tolerance> tolerance, const Runtime& runtime);

}  // namespace ckpt

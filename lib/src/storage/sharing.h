#pragma once

#include <functional>
#include <vector>

#include "base/byte_range.h"
#include "storage/file_place.h"

// What a store must know to take parts of a new file straight from the input's files.

namespace ckpt {

/// File systems clone whole blocks, so a range must lie alike in the blocks of both files.
constexpr std::uint64_t kClonedBlock = 4096;
/// Less is not worth an extent of its own, a request, or padding.
constexpr std::uint64_t kSmallestShared = std::uint64_t{1} << 20;

/// A range of a new file that is a range of an input's file too.
struct UnchangedRange {
  ByteRange place;
  Origin origin;
};

/// Lists those of `kSmallestShared` bytes or more within a part of a new file, in order. Null for
/// a file that is to share nothing.
using UnchangedRanges = std::function<std::vector<UnchangedRange>(ByteRange within, Certainty)>;

}  // namespace ckpt

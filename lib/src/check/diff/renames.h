#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "model/facts/digest.h"

namespace ckpt::diffs {

/// A tensor whose name only one side has.
struct RenameCandidate {
  std::string_view name;
  Digest content;  ///< Of its dtype, shape and data.
  bool constant;   ///< Then its content says nothing about which tensor it is.
};

/// Pairs of positions in `removed` and `added`, whose contents are equal. Among several of one
/// content, names decide. Constant tensors pair only if their names changed as those of others did,
/// or by a prefix alone.
std::vector<std::pair<std::size_t, std::size_t>> match_renames(
    std::span<const RenameCandidate> removed, std::span<const RenameCandidate> added);

}  // namespace ckpt::diffs

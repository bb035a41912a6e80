#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "formats/torch_ranks/pieces.h"

namespace ckpt::torch_ranks {

/// What is kept of a piece once its file has been read. There is one for each tensor and rank.
struct StoredPiece {
  const Shape* place = nullptr;
  SourcePtr bytes;  ///< Null if it is empty.
  std::size_t rank = 0;

  bool operator==(const StoredPiece&) const = default;
};

/// Reads small copies of one piece at once, and returns one that differs from the first, if any.
const StoredPiece* find_unlike_copy(const std::string& name, std::span<const StoredPiece> copies);

/// The whole tensor. Throws if a piece is missing. Pieces of one place are copies: reading them
/// throws, naming `name`, where they differ.
Tensor assemble_pieces(const std::string& name, const Distribution& distribution,
                       std::span<const StoredPiece> pieces);

}  // namespace ckpt::torch_ranks

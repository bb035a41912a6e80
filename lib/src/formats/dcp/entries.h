#pragma once

#include <functional>
#include <string>
#include <vector>

#include "formats/dcp/common.h"
#include "formats/format.h"
#include "model/names.h"

// What both writers do first: take the checkpoint apart, and give its tensors to the ranks.
namespace ckpt {

/// What the metadata lists under one name: a leaf, or a container that is stored as one value.
struct DcpEntry {
  std::string name;
  KeyPath path;
  Value value = kAbsent;
};

/// Asked about each container below the top, unless it lies in one that stays whole.
using StaysWhole = std::function<bool(const std::string& name, Value container)>;

/// In order. Throws if two have one name, or if one refers to what another holds.
std::vector<DcpEntry> entries_of(const Contents& contents, const StaysWhole& stays_whole);

/// The part of an entry that one rank stores.
struct DcpPiece {
  unsigned rank = 0;
  std::size_t section = 0;  ///< A rank has a piece of each section of a fused tensor.
  Shape offset = {};
  Tensor elements = {};  ///< Like `offset`, only of a tensor.
};

using PieceVisitor = std::function<void(const DcpEntry& entry, const DcpPiece& piece)>;

/// Cuts the entries that `options.split` names, and evens out the ranks' files with the others.
/// Each has at least one piece, and an empty piece only if it is empty itself.
void for_each_piece(const Contents& contents, const std::vector<DcpEntry>& entries,
                    const std::function<bool(Value)>& is_tensor, const SaveOptions& options,
                    const PieceVisitor& visit);

}  // namespace ckpt

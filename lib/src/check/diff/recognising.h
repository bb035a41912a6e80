#pragma once

#include "check/diff/inventory.h"

// Tensors that are still there, but under another name or turned around.
namespace ckpt::diffs {

/// Joins each removed row with an added one of the same content, and drops that one. It reads only
/// tensors of a dtype and shape that were both removed and added.
void find_renames(Inventory& inventory, const Runtime& runtime);

/// After the pairs were measured. It reads again only a tensor whose start fits.
void find_transpositions(Inventory& inventory, const Runtime& runtime);

}  // namespace ckpt::diffs

#pragma once

#include "storage/staging.h"

namespace ckpt {

/// Clones into the empty file `to` what its file system can. Returns the ranges that are left to
/// write, in order. Throws if an input's file has changed.
std::vector<ByteRange> clone_unchanged(const NewFile& file, const Descriptor& to);

}  // namespace ckpt

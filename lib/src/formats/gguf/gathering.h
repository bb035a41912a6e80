#pragma once

#include <optional>
#include <vector>

#include "model/contents.h"

// A file's keys may be in its key table, or aside because only tensors were selected, or be values
// of their own with names such as `metadata.KEY` and `metadata.KEY#type`.
namespace ckpt::gguf {

/// Keeps the keys of `table` out of sight, for an output that is GGUF again.
void put_keys_aside(Contents& contents, Value table);
bool has_keys_aside(const Contents& contents);
void forget_keys_aside(Contents& contents);

/// A copy with all keys in its table, as a file would hold them. Unset if that changes nothing.
std::optional<Contents> with_gathered_keys(const Contents& contents,
                                           std::vector<Warning>& warnings);

}  // namespace ckpt::gguf

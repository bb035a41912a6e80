#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ckpt/io.h"

namespace ckpt {

/// The parts of a checkpoint, in the notation of `ckpt save`.
struct Items {
  std::vector<std::string> items;  ///< "w=w.npy", "b=zeros:float32:4", "other.pt"
  std::vector<std::string> files;  ///< JSON files that list further items.

  std::uint64_t seed = 0;  ///< For "random:" items.
};

/// Builds a checkpoint from its parts. Those that are checkpoints are opened with `options`.
Checkpoint assemble(const Items& items, const OpenOptions& options = {});

/// Sets a plain value, as `--set` does: "epoch=3", "note=any text" or "config=@config.json".
void assign(Checkpoint& checkpoint, const std::string& assignment);

}  // namespace ckpt

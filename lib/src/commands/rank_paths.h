#pragma once

#include <string>

// `{rank}` in a path stands for a rank's number, and `{rank:02}` pads that with zeros.
namespace ckpt::commands {

/// False for a path that exists just as it is written.
bool has_rank(const std::string& path);

std::string for_rank(const std::string& path, unsigned rank);

}  // namespace ckpt::commands

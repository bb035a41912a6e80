#pragma once

#include <cstdint>
#include <string>

namespace ckpt {

/// The smallest of the machine's memory and the limits of this process's cgroup and its parents.
/// A limit that cannot be read does not count. Tests give a `root` with /proc and /sys below it.
std::uint64_t memory_limit(const std::string& root = "");

}  // namespace ckpt

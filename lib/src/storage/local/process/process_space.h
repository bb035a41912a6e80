#pragma once

#include <cstdint>
#include <string>

namespace ckpt {

/// The same for just those processes that can see each other's ids. Empty if that is unknown.
std::string process_space();

/// Of a process in this one's space.
bool process_has_ended(std::int64_t id);

}  // namespace ckpt

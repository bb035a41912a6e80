#pragma once

#include <string>
#include <string_view>

namespace ckpt {

/// Names one save or one lease, and the process that it belongs to. Letters, digits and dashes.
std::string new_writer_id();

/// True only if that process was on this machine and has ended.
bool writer_has_died(std::string_view id);

}  // namespace ckpt

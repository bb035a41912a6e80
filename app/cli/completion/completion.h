#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ckpt::app {

/// The shells that have a script.
std::vector<std::string> shells();

/// A script that works both from the shell's folder of completions and when it is sourced.
/// Throws a usage error unless `shell` is one of `shells`.
std::string completion_script(std::string_view shell);

}  // namespace ckpt::app

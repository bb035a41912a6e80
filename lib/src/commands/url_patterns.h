#pragma once

#include <string>
#include <vector>

namespace ckpt::commands {

/// Does for the URLs of buckets and the Hub what a shell does for local paths with `*`, `?` and
/// `[...]`. One that exists as it is written, or matches nothing, stays.
std::vector<std::string> with_url_patterns_expanded(const std::vector<std::string>& paths);

}  // namespace ckpt::commands

#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/format.h"

namespace ckpt {

const std::vector<Format>& all_formats();

/// Throws a usage error that lists the formats.
const Format& format_named(std::string_view name);

/// Recognises and reads whatever is at `path`.
Contents read_contents(const std::string& path, const OpenOptions& options);

}  // namespace ckpt

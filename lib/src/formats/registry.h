#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/format.h"

namespace ckpt {

const std::vector<Format>& all_formats();

/// Throws a usage error that lists the formats.
const Format& format_named(std::string_view name);

/// The formats that a model's folder can be in, in the order in which loaders look for them. The
/// first is that of shards, unless another is asked for.
std::vector<const Format*> model_folder_formats();

/// That of a new run folder, unless another is asked for.
const Format& default_run_format();

/// Recognises and reads whatever is at `path`.
Contents read_contents(const std::string& path, const OpenOptions& options);

}  // namespace ckpt

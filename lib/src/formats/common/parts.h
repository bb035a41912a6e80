#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>

#include "model/contents.h"
#include "storage/location.h"

namespace ckpt {

/// What `paddle.static.save` was given, if the file is one of the three that it wrote.
std::optional<std::string> static_prefix_of(const Location& file);

/// `Folder::require_files`, which asks a store that has no listing about all of them at once.
void require_parts(const Folder& folder, const std::set<std::string>& files, std::string_view noun);

/// Calls `take(file, read(file))` for each, in order, with the very strings of `files`. Remote
/// files are read several at a time.
void read_parts(const Folder& folder, const std::set<std::string>& files,
                const std::function<Contents(const std::string& file)>& read,
                const std::function<void(const std::string& file, const Contents& part)>& take);

}  // namespace ckpt

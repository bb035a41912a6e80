#pragma once

#include <string>
#include <string_view>

// Paths as text, for every store. A folder of variables takes a dozen of these for each, and
// std::filesystem::path is six times as slow to join (610 ns against 105), and ten times to split.
//
// A name is always literal text: in a web URL, joining escapes it and splitting undoes that.

namespace ckpt {

constexpr std::string_view kStandardStream = "-";

std::string join_path(std::string_view folder, std::string_view name);
std::string without_trailing_slashes(std::string_view path);
/// "." for a bare name. The top of a remote store is its own parent, and its name is empty.
std::string parent_of(std::string_view path);
std::string base_name(std::string_view path);
/// Without `.`, `..` and repeated slashes, except in a bucket, where they are part of the key.
std::string normal_path(const std::string& path);

/// Whether a path taken from a file stays inside the folder that it is joined to.
bool stays_inside(std::string_view relative_path);
/// Why `name` cannot be one entry of a folder; empty if it can.
std::string_view file_name_problem(std::string_view name);

}  // namespace ckpt

#pragma once

#include <cstddef>
#include <string>
#include <string_view>

// Remote locations as text. Nothing here loads the network module.

namespace ckpt {

enum class StoreKind { local, s3, hub, web };

/// By the scheme, in any letter case.
StoreKind store_kind(std::string_view path);

/// The length of the part that names the store, such as `s3://bucket`, `https://host:8080` or
/// `hf://datasets/org/repo@refs/pr/1`.
std::size_t store_top_size(std::string_view url);

/// Leaves only letters, digits, `-._~` and `/` as they are.
std::string escaped_path(std::string_view path);
/// Undoes each `%XX`.
std::string unescaped(std::string_view text);
/// Likewise for one entry's name, in which `%2F` and `%00` therefore stay.
std::string unescaped_name(std::string_view name);

}  // namespace ckpt

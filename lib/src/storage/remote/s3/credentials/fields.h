#pragma once

#include <string>
#include <string_view>

#include "storage/remote/s3/keys.h"

// What the sources of keys give, checked. No message here shows a value.

namespace ckpt::s3 {

/// Whether it is all visible ASCII, as keys and tokens are.
bool is_plain_word(std::string_view text);

/// Throws if the id or the secret is missing, or a field could not be sent.
AccessKeys checked_keys(AccessKeys keys);

/// Of a metadata service or a program. `token_name` is the one field that they name differently.
AccessKeys keys_in_json(std::string_view text, const std::string& token_name, std::string origin);

/// Unset for an empty text. Throws if it is no time.
std::optional<WallTime> expiry_in(std::string_view text, const std::string& origin);

/// Without the white space around it. `setting` is what named the file.
std::string read_token_file(const std::string& path, std::string_view setting);

}  // namespace ckpt::s3

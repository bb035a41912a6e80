#pragma once

#include <optional>
#include <string>

// URLs as libcurl reads them. Each call loads the network module.

namespace ckpt::http {

/// Such as `https://host:443`, in lower case and always with the port. Empty unless it is a
/// well-formed URL of HTTP or HTTPS.
std::string origin_of(const std::string& url);

/// Where a link or a `Location` leads from `base`. Unset if either is malformed.
std::optional<std::string> resolve_url(const std::string& base, const std::string& reference);

/// For a message: without a user, password, query or fragment.
std::string without_secrets(const std::string& url);

}  // namespace ckpt::http

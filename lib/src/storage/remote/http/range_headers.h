#pragma once

#include <cstdint>
#include <optional>

#include "storage/remote/http/client.h"

// What the headers of an answer say about the object that it comes from.

namespace ckpt::http {

struct ContentRange {
  std::uint64_t start = 0;
  std::uint64_t size = 0;  ///< 0 in `bytes */TOTAL`.
  std::optional<std::uint64_t> total = {};
};

/// Unset if it is malformed, or ends after its total.
std::optional<ContentRange> parse_content_range(std::string_view text);

std::optional<std::uint64_t> content_length_of(const Response& response);

/// For `ObjectInfo::version`: the ETag, else the time of the last change, else nothing.
std::string version_in(const Response& response);
/// Whether the answer shows that it comes from another version.
bool contradicts(const Response& response, std::string_view version);
/// Whether it has the header by which `contradicts` can tell.
bool shows_version(const Response& response, std::string_view version);
/// Only a strong ETag can satisfy `If-Match`.
bool is_strong_etag(std::string_view version);

/// Whether its body is not the object's bytes, but a compressed form of them.
bool is_compressed(const Response& response);

}  // namespace ckpt::http

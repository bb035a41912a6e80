#pragma once

#include <string>
#include <string_view>

#include "storage/remote/http/client.h"
#include "storage/remote/s3/endpoint.h"
#include "storage/remote/s3/keys.h"

// AWS's Signature Version 4.

namespace ckpt::s3 {

constexpr std::string_view kUnsignedPayload = "UNSIGNED-PAYLOAD";

/// Names and values, not yet encoded.
using Query = std::vector<std::pair<std::string, std::string>>;

/// Encoded and sorted, as it is signed. A form is written in the same way.
std::string encoded_query(const Query& query);
/// Keeps the slashes.
std::string encoded_key(std::string_view key);

struct SigningScope {
  std::string_view service;
  std::string_view region;
  WallTime time;
};

/// Gives the request its URL and signs it, with all the headers that it has. `path` follows the
/// endpoint's, and is encoded already. `payload_hash` is in hex, or `kUnsignedPayload`.
void address_and_sign(http::Request& request, const Endpoint& endpoint, std::string_view path,
                      const Query& query, std::string_view payload_hash, const AccessKeys& keys,
                      const SigningScope& scope);

}  // namespace ckpt::s3

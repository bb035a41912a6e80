#include "storage/remote/s3/signer.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "storage/remote/http/plumbing.h"
#include "storage/remote/s3/timestamps.h"

namespace ckpt::s3 {
namespace {

// Proxies and caches may change the others, such as `Range` and `Accept-Encoding`.
bool is_signed_header(std::string_view name) {
  return name == "host" || name == "content-type" || name.starts_with("x-amz-") ||
         name.starts_with("if-");
}

}  // namespace

std::string encoded_query(const Query& query) {
  Query encoded;
  for (const auto& [name, value] : query)
    encoded.emplace_back(http::percent_encoded(name), http::percent_encoded(value));
  std::ranges::sort(encoded);
  std::string text;
  for (const auto& [name, value] : encoded)
    text += fmt::format("{}{}={}", text.empty() ? "" : "&", name, value);
  return text;
}

std::string encoded_key(std::string_view key) {
  std::vector<std::string> components;
  for (const std::string_view each : split(key, '/'))
    components.push_back(http::percent_encoded(each));
  return join(components, "/");
}

void address_and_sign(http::Request& request, const Endpoint& endpoint, std::string_view path,
                      const Query& query, std::string_view payload_hash, const AccessKeys& keys,
                      const SigningScope& scope) {
  std::string whole_path = endpoint.path + std::string(path);
  if (whole_path.empty()) whole_path = "/";
  const std::string query_text = encoded_query(query);
  request.url = fmt::format("{}://{}{}{}{}", endpoint.scheme, endpoint.host, whole_path,
                            query.empty() ? "" : "?", query_text);
  if (keys.id.empty()) return;

  const std::string time = compact_timestamp(scope.time);
  request.headers.emplace_back("Host", endpoint.host);
  request.headers.emplace_back("x-amz-date", time);
  if (scope.service == "s3") request.headers.emplace_back("x-amz-content-sha256", payload_hash);
  if (!keys.token.empty()) request.headers.emplace_back("x-amz-security-token", keys.token);

  std::map<std::string, std::string_view> sorted;
  for (const auto& [name, value] : request.headers) sorted.emplace(lowercase(name), trim(value));
  std::string lines;
  std::vector<std::string> names;
  for (const auto& [name, value] : sorted) {
    if (!is_signed_header(name)) continue;
    lines += fmt::format("{}:{}\n", name, value);
    names.push_back(name);
  }
  const std::string signed_names = join(names, ";");
  const std::string canonical = fmt::format("{}\n{}\n{}\n{}\n{}\n{}", request.method, whole_path,
                                            query_text, lines, signed_names, payload_hash);

  const std::string scope_text =
      fmt::format("{}/{}/{}/aws4_request", time.substr(0, 8), scope.region, scope.service);
  std::string key = "AWS4" + keys.secret;
  for (const std::string_view step : split(scope_text, '/')) key = http::hmac_sha256(key, step);
  const std::string signature =
      http::hmac_sha256(key, fmt::format("AWS4-HMAC-SHA256\n{}\n{}\n{}", time, scope_text,
                                         to_hex(http::sha256(canonical))));
  request.headers.emplace_back(
      "Authorization",
      fmt::format("AWS4-HMAC-SHA256 Credential={}/{}, SignedHeaders={}, Signature={}", keys.id,
                  scope_text, signed_names, to_hex(signature)));
}

}  // namespace ckpt::s3

#include "storage/remote/http/url.h"

#include <fmt/format.h>

#include "base/text.h"
#include "storage/remote/http/network.h"

namespace ckpt::http {

std::string origin_of(const std::string& url) {
  const std::optional<UrlParts> parts = network().split_url(url, {});
  if (!parts || (parts->scheme != "http" && parts->scheme != "https")) return {};
  return fmt::format("{}://{}:{}", parts->scheme, lowercase(parts->host), parts->port);
}

std::optional<std::string> resolve_url(const std::string& base, const std::string& reference) {
  std::optional<UrlParts> parts = network().split_url(base, reference);
  if (!parts) return std::nullopt;
  return std::move(parts->whole);
}

std::string without_secrets(const std::string& url) {
  const std::optional<UrlParts> parts = network().split_url(url, {});
  if (!parts) return "a malformed URL";
  const bool is_usual =
      parts->port.empty() || parts->port == (parts->scheme == "https" ? "443" : "80");
  return printable(fmt::format("{}://{}{}{}", parts->scheme, parts->host,
                               is_usual ? "" : ":" + parts->port, parts->path));
}

}  // namespace ckpt::http

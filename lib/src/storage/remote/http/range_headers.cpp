#include "storage/remote/http/range_headers.h"

#include <algorithm>

#include "base/text.h"

namespace ckpt::http {
namespace {

constexpr std::string_view kDatedVersion = "modified ";

std::optional<std::uint64_t> parse_count(std::string_view text) {
  const std::optional<std::int64_t> number = parse_integer(trim(text));
  if (!number || *number < 0) return std::nullopt;
  return static_cast<std::uint64_t>(*number);
}

// Listings and proxies are careless with the quotes and the mark of weakness.
std::string_view bare_etag(std::string_view tag) {
  if (tag.starts_with("W/")) tag.remove_prefix(2);
  return tag.size() >= 2 && tag.front() == '"' && tag.back() == '"' ? tag.substr(1, tag.size() - 2)
                                                                    : tag;
}

}  // namespace

std::optional<ContentRange> parse_content_range(std::string_view text) {
  constexpr std::string_view kUnit = "bytes ";
  if (lowercase(text.substr(0, kUnit.size())) != kUnit) return std::nullopt;
  const std::vector<std::string_view> halves = split(text.substr(kUnit.size()), '/');
  if (halves.size() != 2) return std::nullopt;
  const std::optional<std::uint64_t> total = parse_count(halves[1]);
  if (!total && halves[1] != "*") return std::nullopt;
  // An empty object has no right spelling of a range, and servers make up several.
  if (total && (halves[0] == "*" || *total == 0)) return ContentRange{.total = total};

  const std::vector<std::string_view> ends = split(halves[0], '-');
  if (ends.size() != 2) return std::nullopt;
  const std::optional<std::uint64_t> first = parse_count(ends[0]);
  const std::optional<std::uint64_t> last = parse_count(ends[1]);
  if (!first || !last || *last < *first || (total && *last >= *total)) return std::nullopt;
  return ContentRange{*first, *last - *first + 1, total};
}

std::optional<std::uint64_t> content_length_of(const Response& response) {
  return parse_count(response.header("content-length"));
}

std::string version_in(const Response& response) {
  if (const std::string_view tag = response.header("etag"); !tag.empty()) return std::string(tag);
  const std::string_view date = response.header("last-modified");
  return date.empty() ? std::string() : std::string(kDatedVersion).append(date);
}

bool contradicts(const Response& response, std::string_view version) {
  if (version.starts_with(kDatedVersion)) {
    const std::string_view date = response.header("last-modified");
    return !date.empty() && date != version.substr(kDatedVersion.size());
  }
  const std::string_view tag = response.header("etag");
  return !version.empty() && !tag.empty() && bare_etag(tag) != bare_etag(version);
}

bool shows_version(const Response& response, std::string_view version) {
  if (version.empty()) return !version_in(response).empty();
  return !response.header(version.starts_with(kDatedVersion) ? "last-modified" : "etag").empty();
}

bool is_strong_etag(std::string_view version) {
  return version.starts_with('"');
}

// Stores repeat whatever an uploader put into the header, such as `utf-8` or `aws-chunked`.
bool is_compressed(const Response& response) {
  const std::string codings = lowercase(response.header("content-encoding"));
  return std::ranges::any_of(split(codings, ','), [](std::string_view coding) {
    coding = trim(coding);
    if (coding.starts_with("x-")) coding.remove_prefix(2);
    return coding == "gzip" || coding == "deflate" || coding == "br" || coding == "zstd" ||
           coding == "compress";
  });
}

}  // namespace ckpt::http

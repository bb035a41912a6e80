#include "storage/remote/s3/list_objects.h"

#include <algorithm>
#include <bit>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "storage/remote/s3/diagnosis.h"
#include "storage/remote/s3/object_keys.h"
#include "storage/remote/s3/timestamps.h"

namespace ckpt::s3 {
namespace {

// Where many objects were deleted, AWS gives empty pages.
constexpr std::size_t kMostEmptyPages = 1000;

// Besides the store's token, `ListPage::next` holds the first key of the latest page whose number
// is a power of two. A listing that goes round in circles meets that key again.
struct Bookmark {
  std::uint64_t pages = 0;
  std::string landmark = {};
  std::string token = {};

  static Bookmark from(const std::string& text) {
    if (text.empty()) return {};
    const std::vector<std::string_view> fields = split(text, ' ');
    return {static_cast<std::uint64_t>(parse_integer(fields.at(0)).value_or(0)),
            from_hex(fields.at(1)).value_or(""), from_hex(fields.at(2)).value_or("")};
  }
  std::string text() const {
    return fmt::format("{} {} {}", pages, to_hex(landmark), to_hex(token));
  }
};

struct StorePage {
  ListPage entries = {};
  std::string first_name = {};
  std::string token = {};
};

// Unset if anything is amiss, since a short listing would pass for a smaller checkpoint.
std::optional<StorePage> read_page(const http::XmlElement& result, const std::string& prefix) {
  StorePage page;
  const std::string_view is_truncated = trim(result.text_of("IsTruncated"));
  if (is_truncated != "false") page.token = result.text_of("NextContinuationToken");
  if (is_truncated != "false" && (is_truncated != "true" || page.token.empty()))
    return std::nullopt;

  const bool is_encoded = result.text_of("EncodingType") == "url";
  for (const http::XmlElement& entry : result.children) {
    const bool is_object = entry.name == "Contents";
    if (!is_object && entry.name != "CommonPrefixes") continue;
    std::string name(entry.text_of(is_object ? "Key" : "Prefix"));
    if (is_encoded) {
      std::ranges::replace(name, '+', ' ');
      name = http::percent_decoded(name);
    }
    if (name.empty() || !name.starts_with(prefix)) return std::nullopt;
    if (page.first_name.empty()) page.first_name = name;
    if (!is_object) {
      if (!name.ends_with('/')) return std::nullopt;
      page.entries.folders.push_back(std::move(name));
    } else if (!name.ends_with('/')) {  // Consoles make those, to show empty folders.
      const std::int64_t size = parse_integer(trim(entry.text_of("Size"))).value_or(-1);
      if (size < 0) return std::nullopt;
      page.entries.objects.push_back(
          {std::move(name), static_cast<std::uint64_t>(size), usual_etag(entry.text_of("ETag")),
           parse_timestamp(entry.text_of("LastModified")).value_or(WallTime())});
    }
  }
  return page;
}

std::optional<StorePage> fetch_page(const BucketClient& client, const std::string& prefix,
                                    ListDepth depth, const std::string& token) {
  std::optional<StorePage> page;
  Call call{.query = {{"list-type", "2"}, {"encoding-type", "url"}, {"prefix", prefix}},
            .root = "ListBucketResult",
            .check = [&](Answer& answer) {
              page = read_page(*answer.document, prefix);
              if (!page) answer.set_malformed("the listing is malformed");
            }};
  if (depth == ListDepth::level) call.query.emplace_back("delimiter", "/");
  if (!token.empty()) call.query.emplace_back("continuation-token", token);
  const Answer answer = client.send(call);
  if (is_plain_denial(answer) && token.empty()) return std::nullopt;
  if (!answer.is_ok()) client.fail_to("list", without_suffix(prefix, "/"), answer);
  return page;
}

}  // namespace

std::optional<ListPage> list_objects(const BucketClient& client, const std::string& prefix,
                                     ListDepth depth, const std::string& page) {
  if (!prefix.empty() && !flaw_of_key(prefix).empty()) return ListPage();
  Bookmark bookmark = Bookmark::from(page);
  for (std::set<std::string> tried; tried.size() < kMostEmptyPages;) {
    if (!tried.insert(bookmark.token).second) break;
    std::optional<StorePage> found = fetch_page(client, prefix, depth, bookmark.token);
    if (!found) return std::nullopt;
    bookmark.token = found->token;
    if (!found->first_name.empty()) {
      if (found->first_name == bookmark.landmark) break;
      if (std::has_single_bit(++bookmark.pages)) bookmark.landmark = found->first_name;
    } else if (!bookmark.token.empty()) {
      continue;
    }
    if (!bookmark.token.empty()) found->entries.next = bookmark.text();
    return std::move(found->entries);
  }
  fail_at(ErrorKind::io, "cannot list: the store's pages never come to an end",
          client.url_of(without_suffix(prefix, "/")));
}

}  // namespace ckpt::s3

#include "storage/remote/address.h"

#include "base/error.h"
#include "base/text.h"
#include "ckpt/files.h"
#include "storage/remote/hub/hub_location.h"
#include "storage/remote/hub/hub_store.h"
#include "storage/remote/s3/s3_bucket.h"
#include "storage/remote/web/web_location.h"
#include "storage/remote/web/web_store.h"
#include "storage/url_text.h"

namespace ckpt {
namespace {

struct BucketLocation {
  std::string bucket;
  std::string path;  ///< Empty, or with its first slash.
};

BucketLocation parse_bucket_location(const std::string& text) {
  constexpr std::size_t kStart = std::string_view("s3://").size();
  // Old buckets, and those of other stores, may have capitals and underscores.
  constexpr std::string_view kAllowed =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_";
  const std::size_t top = store_top_size(text);
  BucketLocation location{text.substr(kStart, top - kStart), text.substr(top)};
  const std::string& bucket = location.bucket;
  if (bucket.empty()) fail_usage("the bucket is missing; write s3://BUCKET/KEY");
  if (bucket.find_first_of(":@") != std::string::npos) {
    fail_usage(
        "only a bucket's name follows s3://; give keys in AWS_ACCESS_KEY_ID and "
        "AWS_SECRET_ACCESS_KEY, and a server in AWS_ENDPOINT_URL");
  }
  if (bucket.find_first_not_of(kAllowed) != std::string::npos || bucket.starts_with('.'))
    fail_usage("{} is not the name of a bucket", quote(bucket));
  if (location.path.starts_with("//")) fail_usage("two slashes follow the bucket's name");
  return location;
}

// Its secrets would go to the first one's server, as a part of the path.
void refuse_second_url(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\r\n";
  for (std::size_t at = text.find_first_of(kSpaces); at != std::string_view::npos;
       at = text.find_first_of(kSpaces, at + 1)) {
    const std::string_view rest = text.substr(at + 1);
    if (is_remote(rest) && without_secrets(rest) != rest)
      fail_usage("this holds two URLs; give each as an argument of its own");
  }
}

}  // namespace

bool is_remote(std::string_view text) {
  return store_kind(text) != StoreKind::local;
}

std::string plain_url(const std::string& text) {
  return in_file(text, [&] {
    if (text.find('\0') != std::string::npos) fail_usage("the URL holds a NUL character");
    refuse_second_url(text);
    if (store_kind(text) == StoreKind::web) return plain_web_url(text);
    if (store_kind(text) == StoreKind::hub) return parse_hub_location(text).url();
    const BucketLocation location = parse_bucket_location(text);
    return "s3://" + location.bucket + location.path;
  });
}

void require_entry_or_listing(const std::string& url) {
  if (store_kind(url) == StoreKind::web &&
      (url.ends_with('/') || url.size() == store_top_size(url)))
    fail_at(ErrorKind::usage, Message(std::string(kNoWebFolders)), url);
}

void require_writable_store(const std::string& text) {
  if (store_kind(text) == StoreKind::s3) return;
  fail_at(ErrorKind::usage,
          say("ckpt only reads from {}; write to a local path or to s3://",
              store_kind(text) == StoreKind::hub ? "the Hub" : "web servers"),
          text);
}

std::string pinned_url(const std::string& url) {
  if (store_kind(url) != StoreKind::hub) return url;
  HubLocation location = parse_hub_location(url);
  location.repository = location.repository.at(hub_commit(location.repository));
  return location.url();
}

Address address_of(const std::string& url) {
  return in_file(url, [&]() -> Address {
    if (store_kind(url) == StoreKind::web) {
      WebLocation location = parse_web_location(url);
      return {web_store(std::move(location.site)), std::move(location.key)};
    }
    if (store_kind(url) == StoreKind::hub) {
      const HubLocation location = parse_hub_location(url);
      return {hub_store(location.repository), location.key};
    }
    const BucketLocation location = parse_bucket_location(url);
    const std::string path = without_suffix(location.path, "/");
    return {s3_bucket(location.bucket), path.empty() ? path : path.substr(1)};
  });
}

}  // namespace ckpt

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "ckpt/files.h"
#include "storage/local/entries.h"
#include "storage/url_text.h"

namespace ckpt {
namespace {

constexpr std::string_view kCommonSchemes[] = {"s3",  "s3a",  "gs", "gcs",  "az",    "abfs", "oss",
                                               "bos", "hdfs", "hf", "http", "https", "file"};

std::string path_of_file_url(const std::string& url, std::string_view rest) {
  if (rest.starts_with("localhost/")) rest.remove_prefix(rest.find('/'));
  if (!rest.starts_with('/'))
    throw Error(ErrorKind::usage, "a file URL has three slashes, as in file:///folder/a.pt", url);
  std::string path;
  while (!rest.empty()) {
    const auto byte = rest[0] == '%' && rest.size() > 2 && rest.substr(1, 2) != "00"
                          ? from_hex(lowercase(rest.substr(1, 2)))
                          : std::nullopt;
    path += byte ? byte->front() : rest[0];
    rest.remove_prefix(byte ? 3 : 1);
  }
  return path;
}

std::string why_not_local(const std::string& scheme, bool has_both_slashes) {
  const bool is_remote_scheme = store_kind(scheme + "://") != StoreKind::local;
  if (!is_remote_scheme && scheme != "file") {
    return "this is a URL of a kind that ckpt does not know: it knows s3://, hf://, https://, "
           "http:// and file://";
  }
  if (has_both_slashes) return "this is a URL, and only a local path will do here";
  return fmt::format("this is a URL that has lost a slash of {}://, as in Python's pathlib",
                     scheme);
}

}  // namespace

std::string local_path(const std::string& location) {
  const std::size_t slash = location.find('/');
  if (slash == std::string::npos || slash < 2 || location[slash - 1] != ':') return location;
  const std::string scheme = lowercase(std::string_view(location).substr(0, slash - 1));
  const std::string_view rest = std::string_view(location).substr(slash + 1);
  if (rest.starts_with('/')) {
    if (scheme == "file") return path_of_file_url(location, rest.substr(1));
  } else if (std::ranges::find(kCommonSchemes, scheme) == std::end(kCommonSchemes) ||
             entry_exists(location.substr(0, slash))) {
    // Otherwise it is what Python's pathlib leaves of a URL.
    return location;
  }
  throw Error(
      ErrorKind::usage,
      fmt::format("{}; for a local folder named {}, start the path with ./",
                  why_not_local(scheme, rest.starts_with('/')), quote(location.substr(0, slash))),
      location);
}

}  // namespace ckpt

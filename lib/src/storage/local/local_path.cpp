#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "ckpt/files.h"
#include "storage/local/entries.h"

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
  throw Error(ErrorKind::usage,
              fmt::format("this is a URL, and ckpt reads and writes only local files; for a local "
                          "folder named {}, start the path with ./",
                          quote(location.substr(0, slash))),
              location);
}

}  // namespace ckpt

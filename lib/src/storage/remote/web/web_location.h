#pragma once

#include <string>
#include <string_view>

// Paths are copied, joined and printed all over the library, so they hold no secrets. A URL that
// has some becomes `https://***@host/path`, and the mark finds them again in this process. Each set
// of secrets has a mark of its own, so `?id=1`, `?id=2` and the bare URL stay three different
// paths.

namespace ckpt {

constexpr std::string_view kNoWebFolders =
    "a web server does not list its folders; name a file, or the index of the shards, such as "
    "model.safetensors.index.json";

/// A server, with what one URL said about how to ask it.
struct WebSite {
  std::string origin;      ///< `https://host:port`
  std::string login = {};  ///< `user:password`, still escaped.
  std::string path = {};   ///< As it was spelt, which a signature may cover.
  std::string query = {};  ///< With its `?`. It belongs to that path alone.

  bool operator==(const WebSite&) const = default;

  /// Without secrets.
  std::string url_of(const std::string& key) const;
  /// What follows the names that `key` shares with `path`.
  std::string untyped_part(const std::string& key) const;
  /// Empty unless `key` is the file that the URL named.
  std::string_view query_for(const std::string& key) const;
};

struct WebLocation {
  WebSite site;
  std::string key;  ///< Literal text.
};

/// As `plain_url`.
std::string plain_web_url(const std::string& text);
WebLocation parse_web_location(const std::string& url);

}  // namespace ckpt

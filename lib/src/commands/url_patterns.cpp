#include "commands/url_patterns.h"

#include <fnmatch.h>

#include "storage/location.h"
#include "storage/remote/address.h"
#include "storage/url_text.h"

namespace ckpt::commands {
namespace {

constexpr std::string_view kWildcards = "*?[";

// One folder's listing for each level that is left of the pattern.
void add_url_matches(const Folder& folder, std::string_view pattern,
                     std::vector<std::string>& matches) {
  const std::size_t slash = pattern.find('/');
  const std::string level(pattern.substr(0, slash));
  for (const std::string& name : folder.names()) {
    if (::fnmatch(level.c_str(), name.c_str(), FNM_PERIOD) != 0) continue;
    if (slash != std::string_view::npos && folder.type(name) != PathType::folder) continue;
    if (slash == std::string_view::npos || slash + 1 == pattern.size()) {
      matches.push_back(folder.path_of(name));
    } else {
      add_url_matches(*folder.child(name), pattern.substr(slash + 1), matches);
    }
  }
}

void add_matches_of_url(const std::string& path, std::vector<std::string>& matches) {
  // A web server has no listings.
  if (!is_remote(path) || store_kind(path) == StoreKind::web) return;
  const std::string url = plain_path(path);
  const std::size_t wildcard = url.find_first_of(kWildcards, store_top_size(url));
  if (wildcard == std::string::npos || exists_at(url)) return;
  const std::size_t slash = url.rfind('/', wildcard);
  add_url_matches(*resolve(url.substr(0, slash)).as_folder(),
                  std::string_view(url).substr(slash + 1), matches);
}

}  // namespace

std::vector<std::string> with_url_patterns_expanded(const std::vector<std::string>& paths) {
  std::vector<std::string> expanded;
  for (const std::string& path : paths) {
    const std::size_t before = expanded.size();
    add_matches_of_url(path, expanded);
    if (expanded.size() == before) expanded.push_back(path);
  }
  return expanded;
}

}  // namespace ckpt::commands

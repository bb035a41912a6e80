#include "storage/remote/hub/hub_location.h"

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "storage/url_text.h"

namespace ckpt {
namespace {

bool is_hub_name(std::string_view name) {
  return !name.empty() && !name.starts_with('.') && name.find('/') == std::string_view::npos &&
         escaped_path(name) == name;
}

// `name` follows the scheme.
HubRepository parse_repository(std::string_view name) {
  HubRepository repository{"hf://" + std::string(name), "model", "", "main"};
  if (name.substr(0, name.find('/')).find_first_of(":@") != std::string_view::npos)
    fail_usage("write hf://ORG/REPO[@REVISION][/PATH], and give a token in HF_TOKEN");
  if (const std::size_t at = name.find('@'); at != std::string_view::npos) {
    repository.revision = unescaped(name.substr(at + 1));
    if (repository.revision.empty() || repository.revision.starts_with('.'))
      fail_usage("a branch, a tag or a commit must follow the @");
    name = name.substr(0, at);
  }
  std::vector<std::string_view> parts = split(name, '/');
  if (parts[0] == "models" || parts[0] == "datasets" || parts[0] == "spaces") {
    repository.kind = without_suffix(parts[0], "s");
    parts.erase(parts.begin());
  }
  if (parts.size() != 2 || !std::ranges::all_of(parts, is_hub_name)) {
    fail_usage(
        "a repository is named with its owner, as in hf://ORG/REPO[@REVISION][/PATH] or "
        "hf://datasets/ORG/REPO");
  }
  repository.id = fmt::format("{}/{}", parts[0], parts[1]);
  return repository;
}

}  // namespace

HubRepository HubRepository::at(const std::string& commit) const {
  return {fmt::format("{}@{}", top.substr(0, top.find('@')), commit), kind, id, commit};
}

std::string HubLocation::url() const {
  return fmt::format("{}{}{}{}", repository.top, key.empty() ? "" : "/", key,
                     ends_with_slash ? "/" : "");
}

HubLocation parse_hub_location(const std::string& text) {
  constexpr std::size_t kStart = std::string_view("hf://").size();
  const std::size_t top = store_top_size(text);
  HubRepository repository = parse_repository(std::string_view(text).substr(kStart, top - kStart));
  std::vector<std::string> names;
  for (const std::string_view name : split(std::string_view(text).substr(top), '/')) {
    if (name == "..") {
      if (names.empty()) fail_usage("the path leads out of the repository");
      names.pop_back();
    } else if (!name.empty() && name != ".") {
      names.emplace_back(name);
    }
  }
  return {std::move(repository), join(names, "/"), text.ends_with('/')};
}

}  // namespace ckpt

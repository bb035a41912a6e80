#pragma once

#include <string>

namespace ckpt {

/// One revision of a repository, as the user named it.
struct HubRepository {
  std::string top;       ///< `hf://org/repo@revision`
  std::string kind;      ///< "model", "dataset" or "space".
  std::string id;        ///< `org/repo`
  std::string revision;  ///< Literal text.

  HubRepository at(const std::string& commit) const;
};

struct HubLocation {
  HubRepository repository;
  std::string key;
  bool ends_with_slash = false;

  std::string url() const;
};

/// Throws a usage error if it is malformed.
HubLocation parse_hub_location(const std::string& text);

}  // namespace ckpt

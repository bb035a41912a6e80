#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "storage/remote/http/ranges.h"
#include "storage/remote/hub/hub_client.h"
#include "storage/remote/web/followed_url.h"

namespace ckpt {

/// The commit that a revision was when it was first used. Nothing in it changes, so each listing is
/// fetched, and each file resolved, only once.
class HubCommit {
 public:
  /// Makes no request.
  explicit HubCommit(HubRepository repository) : repository_(std::move(repository)) {}

  const std::string& hash() { return pin().hash; }
  /// As `ObjectStore::list`.
  ListPage list(const std::string& prefix, ListDepth depth, const std::string& page);
  /// It must not outlive this.
  http::ObjectAccess access_to(const std::string& key, std::string shown);

 private:
  struct Pin {
    HubClient client;
    std::string hash;
  };

  const Pin& pin();

  HubRepository repository_;
  std::mutex api_mutex_;
  std::optional<Pin> pin_;
  std::map<std::string, ListPage> pages_;  ///< By their URLs.
  std::mutex files_mutex_;
  std::map<std::string, FollowedUrl> files_;
};

}  // namespace ckpt

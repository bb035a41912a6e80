#pragma once

#include <mutex>
#include <string>

#include "storage/remote/http/client.h"

namespace ckpt {

/// Remembers where one file's redirects lead, so that each range costs one request, and so that a
/// link such as `latest` means one file throughout.
class FollowedUrl {
 public:
  /// As `send_following`. The request is always for the same URL, which is followed again if its
  /// target has expired.
  http::Response get(const http::Request& request);
  /// Empty until an answer has had content. May hold secrets.
  std::string target() const;

 private:
  mutable std::mutex mutex_;
  std::string target_;
};

}  // namespace ckpt

#include "storage/remote/web/followed_url.h"

#include "base/text.h"
#include "storage/remote/http/redirects.h"
#include "storage/remote/http/url.h"

namespace ckpt {
namespace {

http::Response get_from_target(http::Request request, const std::string& target) {
  if (http::origin_of(target) != http::origin_of(request.url)) {
    std::erase_if(request.headers,
                  [](const auto& header) { return lowercase(header.first) == "authorization"; });
  }
  request.url = target;
  return http::send_following(std::move(request));
}

// Servers differ in how they refuse a signed URL that has run out.
bool may_have_expired(const http::Response& response) {
  const int status = response.status;
  return status == 400 || status == 401 || status == 403 || status == 404 || status == 410;
}

}  // namespace

http::Response FollowedUrl::get(const http::Request& request) {
  const std::string known = target();
  if (!known.empty()) {
    http::Response response = get_from_target(request, known);
    if (known == request.url || !may_have_expired(response)) return response;
  }
  // Other threads wait for this one's answer, since servers limit how often they redirect.
  std::unique_lock lock(mutex_);
  if (!target_.empty() && target_ != known) {
    const std::string renewed = target_;
    lock.unlock();
    return get_from_target(request, renewed);
  }
  target_.clear();
  std::string reached;
  http::Request first = request;
  // The headers settle it: the body may take long, break off, or not be wanted to its end.
  first.sink_for = [&](const http::Response& response) {
    if (response.status == 200 || response.status == 206) {
      target_ = reached;
      lock.unlock();
    }
    return request.sink_for ? request.sink_for(response) : http::BodySink();
  };
  return http::send_following(std::move(first), &reached);
}

std::string FollowedUrl::target() const {
  const std::lock_guard lock(mutex_);
  return target_;
}

}  // namespace ckpt

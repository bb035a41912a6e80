#include "storage/remote/http/redirects.h"

#include <fmt/format.h>

#include "base/text.h"
#include "storage/remote/http/url.h"

namespace ckpt::http {
namespace {

constexpr unsigned kMostRedirects = 10;

Headers headers_for_strangers(Headers headers) {
  std::erase_if(headers, [](const auto& header) {
    const std::string name = lowercase(header.first);
    return name != "range" && name != "if-match" && name != "accept" && name != "accept-encoding";
  });
  return headers;
}

// Of a well-formed URL: "user:password@", or nothing.
std::string_view login_in(std::string_view url) {
  url.remove_prefix(url.find("://") + 3);
  url = url.substr(0, url.find_first_of("/?#"));
  return url.substr(0, url.rfind('@') + 1);
}

Response refused_redirect(std::string why) {
  Response response;
  response.failure = std::move(why);
  return response;
}

}  // namespace

bool is_redirect(const Response& response) {
  const int status = response.status;
  return ((status >= 301 && status <= 303) || status == 307 || status == 308) &&
         !response.header("location").empty();
}

Response send_following(Request request, std::string* final_url) {
  const bool follows = request.method == "GET" || request.method == "HEAD";
  const std::string first_url = request.url;
  const Headers own_headers = request.headers;
  if (follows && request.sink_for) {
    request.sink_for = [sink_for = std::move(request.sink_for)](const Response& response) {
      return is_redirect(response) ? BodySink() : sink_for(response);
    };
  }
  for (unsigned count = 0; count <= kMostRedirects; ++count) {
    if (final_url != nullptr) *final_url = request.url;
    Response response = send(request);
    if (!follows || !is_redirect(response)) return response;

    std::optional<std::string> next =
        resolve_url(request.url, std::string(response.header("location")));
    if (!next) return refused_redirect("the server redirects to a malformed URL");
    const std::string origin = origin_of(*next);
    if (origin.empty() ||
        (origin.starts_with("http:") && origin_of(request.url).starts_with("https:"))) {
      return refused_redirect(fmt::format("the server redirects to {}, which is not {}",
                                          without_secrets(*next),
                                          origin.empty() ? "HTTP or HTTPS" : "encrypted"));
    }
    const bool is_home = origin == origin_of(first_url);
    if (is_home && login_in(*next).empty())
      next->insert(next->find("://") + 3, login_in(first_url));
    request.headers = is_home ? own_headers : headers_for_strangers(own_headers);
    request.url = std::move(*next);
  }
  return refused_redirect(fmt::format("the server redirects more than {} times", kMostRedirects));
}

}  // namespace ckpt::http

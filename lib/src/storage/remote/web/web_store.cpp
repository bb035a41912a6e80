#include "storage/remote/web/web_store.h"

#include <algorithm>
#include <deque>
#include <map>
#include <mutex>

#include "base/error.h"
#include "base/text.h"
#include "ckpt/files.h"
#include "runtime/job.h"
#include "storage/remote/http/plumbing.h"
#include "storage/remote/http/ranges.h"
#include "storage/remote/web/followed_url.h"
#include "storage/url_text.h"

namespace ckpt {
namespace {

// A name is sent as literal text, but some servers and proxies decode it twice, take a backslash
// for a slash, or cut a segment at its semicolon.
bool could_lead_upwards(std::string path) {
  constexpr int kMostDecodings = 8;
  for (int count = 0; unescaped(path) != path; ++count) {
    if (count == kMostDecodings) return true;
    path = unescaped(path);
  }
  std::ranges::replace(path, '\\', '/');
  return std::ranges::any_of(split(path, '/'), [](std::string_view name) {
    return trim(name.substr(0, name.find_first_of(std::string_view(";?#\0", 4)))) == "..";
  });
}

bool is_web_page(std::string_view head) {
  const std::string start =
      lowercase(trim(head.substr(head.starts_with("\xEF\xBB\xBF") ? 3 : 0, 1024)));
  return start.starts_with("<!doctype html") || start.starts_with("<html") ||
         start.starts_with("<head") || start.starts_with("<!--");
}

std::string about_web_page(const std::string& url, const std::string& reached) {
  const std::string shown = without_secrets(reached);
  if (shown == url + "/") return fmt::format("this is a folder, and {}", kNoWebFolders);
  const std::string start = "this is a web page (HTML), not a file";
  if (url.find("/blob/") != std::string::npos || url.find("/tree/") != std::string::npos)
    return start + "; use the page's download link, or hf://ORG/REPO for a model on the Hub";
  if (!shown.empty() && shown != url)
    return fmt::format("{}: it leads to {}, which may ask for a login", start, printable(shown));
  return start + "; use the page's download link";
}

/// A command looks at one file several times, and a server that ignores ranges sends all of it each
/// time. Each copy takes room on the disk, so only the last few are kept.
class RecentCopies {
 public:
  std::optional<FirstRead> find(const WebSite& site, const std::string& key) const {
    const std::lock_guard lock(mutex_);
    for (const auto& [owner, copy] : copies_) {
      if (owner == site && copy.info.key == key) return copy;
    }
    return std::nullopt;
  }

  void keep(const WebSite& site, const FirstRead& copy) {
    constexpr std::size_t kMostCopies = 8;
    const std::lock_guard lock(mutex_);
    if (copies_.size() == kMostCopies) copies_.pop_front();
    copies_.emplace_back(site, copy);
  }

 private:
  mutable std::mutex mutex_;
  std::deque<std::pair<WebSite, FirstRead>> copies_;
};

std::shared_ptr<RecentCopies> copies_of_this_job() {
  const auto make = [] { return std::make_shared<RecentCopies>(); };
  const std::shared_ptr<Job>& job = job_context().job;
  return job ? job->once<RecentCopies>("web copies", make) : make();
}

class WebStore final : public ObjectStore {
 public:
  explicit WebStore(WebSite site) : site_(std::move(site)) {}

  std::string url_of(const std::string& key) const override { return site_.url_of(key); }

  std::optional<ListPage> list(const std::string& /*prefix*/, ListDepth /*depth*/,
                               const std::string& /*page*/) const override {
    return std::nullopt;
  }

  FirstRead first_read(const std::string& key, std::size_t head_size) const override {
    if (could_lead_upwards(site_.untyped_part(key)))
      fail_damaged("{} may lie outside the folder", quote(site_.untyped_part(key)));
    const std::shared_ptr<RecentCopies> copies = copies_of_this_job();
    if (std::optional<FirstRead> copy = copies->find(site_, key)) return std::move(*copy);
    FirstRead first = ask_for(key, head_size);
    // Many servers answer with a page for what they lack, or will not give.
    if (is_web_page(first.head)) {
      return {.outcome = FirstRead::Outcome::refused,
              .refusal = about_web_page(url_of(key), followed(key).target())};
    }
    if (first.whole) copies->keep(site_, first);
    return first;
  }

  void read(const ObjectInfo& object, std::uint64_t offset,
            std::span<std::byte> out) const override {
    http::read_range(access_to(object.key), object, offset, out);
  }

 private:
  // A service may answer 400 or 405 for a name that it lacks, which a look for a companion is.
  FirstRead ask_for(const std::string& key, std::size_t head_size) const {
    http::ObjectAccess access = access_to(key);
    int status = 0;
    access.explain = [&](const http::Response& response) {
      status = response.status;
      return explain(key, response);
    };
    try {
      return http::first_read(access, key, head_size);
    } catch (const Error& error) {
      if (status != 400 && status != 405 && status != 422) throw;
      return {.outcome = FirstRead::Outcome::refused, .refusal = error.cause()};
    }
  }

  FollowedUrl& followed(const std::string& key) const {
    const std::lock_guard lock(mutex_);
    return followed_[key];
  }

  http::ObjectAccess access_to(const std::string& key) const {
    return {.shown = url_of(key),
            .get =
                [this, key](http::Request request) {
                  request.url = url_of(key).append(site_.query_for(key));
                  if (!site_.login.empty()) request.headers.emplace_back("Authorization", basic());
                  return followed(key).get(request);
                },
            .explain = [this, key](const http::Response& answer) { return explain(key, answer); }};
  }

  std::string basic() const {
    const bool has_password = site_.login.find(':') != std::string::npos;
    return "Basic " + http::base64(unescaped(site_.login) + (has_password ? "" : ":"));
  }

  // Never with the body, which may repeat the request.
  std::string explain(const std::string& key, const http::Response& response) const {
    const int status = response.status;
    const std::string code = fmt::format("HTTP {}", status);
    if (status == 404 || status == 410)
      return fmt::format("the server has no such file ({})", code);
    if (status != 400 && status != 401 && status != 403) return "the server answered with " + code;
    if (status == 401 && !site_.login.empty())
      return fmt::format("the server does not accept the user and password ({})", code);
    if (!site_.query_for(key).empty())
      return fmt::format("the server refuses it ({}); a signed URL may have expired", code);
    if (!site_.query.empty()) {
      return fmt::format("the server refuses it ({}); the query is sent only for {}", code,
                         printable(site_.origin + site_.path));
    }
    if (status == 401)
      return fmt::format("the server wants a login ({}); write https://USER:PASSWORD@HOST/PATH",
                         code);
    return fmt::format("the server refuses it ({})", code);
  }

  WebSite site_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, FollowedUrl> followed_;
};

}  // namespace

StorePtr web_store(WebSite site) {
  return std::make_shared<WebStore>(std::move(site));
}

}  // namespace ckpt

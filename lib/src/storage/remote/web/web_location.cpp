#include "storage/remote/web/web_location.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "storage/url_text.h"

namespace ckpt {
namespace {

constexpr std::string_view kMark = "***";
constexpr std::string_view kDigits = "0123456789";

struct MarkedSite {
  WebSite site;
  std::uint64_t number;
  const MarkedSite* older;

  std::string mark() const {
    return fmt::format("{}{}", kMark, number > 1 ? std::to_string(number) : "");
  }
};

// It only grows, and has no lock that a forked child could find taken.
constinit std::atomic<const MarkedSite*> newest_site = nullptr;

std::string mark_for(const WebSite& site) {
  while (true) {
    const MarkedSite* newest = newest_site.load();
    for (const MarkedSite* each = newest; each != nullptr; each = each->older) {
      if (each->site == site) return each->mark();
    }
    auto added = std::make_unique<MarkedSite>(
        MarkedSite{site, newest != nullptr ? newest->number + 1 : 1, newest});
    if (newest_site.compare_exchange_strong(newest, added.get())) return added.release()->mark();
  }
}

bool is_mark(std::string_view login) {
  return login.starts_with(kMark) &&
         login.find_first_not_of(kDigits, kMark.size()) == std::string_view::npos;
}

const WebSite& marked_site(const WebSite& typed) {
  const std::int64_t number = parse_integer(typed.login.substr(kMark.size())).value_or(1);
  for (const MarkedSite* each = newest_site.load(); each != nullptr; each = each->older) {
    if (std::cmp_equal(each->number, number) && each->site.origin == typed.origin &&
        typed.query.empty())
      return each->site;
  }
  fail_usage("{} stands for a password or a query that was left out; give the whole URL", kMark);
}

// Escapes what a request cannot hold, as a browser does.
std::string sendable(std::string_view text) {
  std::string sent;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const bool is_escape =
        text[at] == '%' && at + 2 < text.size() && from_hex(lowercase(text.substr(at + 1, 2)));
    const bool is_reserved =
        std::string_view("!$&'()*+,;=:@?[]").find(text[at]) != std::string_view::npos;
    if (is_escape || is_reserved) {
      sent += text[at];
    } else {
      sent += escaped_path(text.substr(at, 1));
    }
  }
  return sent;
}

std::vector<std::string> names_in_path(std::string_view path) {
  std::vector<std::string> names;
  for (const std::string_view name : split(path, '/')) {
    if (!name.empty()) names.push_back(unescaped_name(name));
  }
  return names;
}

std::string without_dot_segments(std::string_view path) {
  std::vector<std::string> kept;
  for (const std::string_view segment : split(path, '/')) {
    const std::string name = unescaped_name(segment);
    if (name == ".." && kept.size() > 1) kept.pop_back();
    if (name != "." && name != "..") kept.emplace_back(segment);
  }
  return join(kept, "/");
}

void require_host_and_port(std::string_view authority) {
  const std::size_t colon =
      authority.ends_with(']') ? std::string_view::npos : authority.rfind(':');
  const std::string_view host = authority.substr(0, colon);
  if (colon != std::string_view::npos) {
    const std::string_view port = authority.substr(colon + 1);
    const std::int64_t number = parse_integer(port).value_or(0);
    if (port.find_first_not_of(kDigits) != std::string_view::npos || number < 1 || number > 65535) {
      fail_usage(
          "the port is not a number from 1 to 65535; in a password, write / ? and # as %2F %3F and "
          "%23");
    }
  }
  if (host.empty()) fail_usage("the host is missing; write https://HOST/PATH");
  const bool is_ipv6 = host.starts_with('[') && host.ends_with(']');
  const auto is_allowed = [&](char each) {
    return (each >= 'a' && each <= 'z') || (each >= '0' && each <= '9') || each == '.' ||
           (is_ipv6 ? each == ':' : each == '-' || each == '_');
  };
  if (!std::ranges::all_of(is_ipv6 ? host.substr(1, host.size() - 2) : host, is_allowed))
    fail_usage("this is not the name of a host");
}

WebSite split_web_url(std::string_view text) {
  const std::size_t start = text.find("://") + 3;
  const std::size_t end = std::min(text.find_first_of("/?#", start), text.size());
  const std::string_view authority = text.substr(start, end - start);
  const std::size_t at = authority.rfind('@');
  const std::string host = lowercase(authority.substr(at + 1));
  require_host_and_port(host);
  std::string_view rest = text.substr(end);
  rest = rest.substr(0, rest.find('#'));
  const std::size_t question = std::min(rest.find('?'), rest.size());
  return {.origin = lowercase(text.substr(0, start)) + host,
          .login = std::string(at == std::string_view::npos ? "" : authority.substr(0, at)),
          .path = without_dot_segments(sendable(rest.substr(0, question))),
          .query = sendable(rest.substr(question))};
}

struct SplitKey {
  std::string_view typed;  ///< The start of the URL's path that the key shares, in its spelling.
  std::string_view rest;
};

SplitKey split_key(std::string_view path, std::string_view key) {
  std::size_t end = 0;
  while (!key.empty()) {
    const std::size_t start = path.find_first_not_of('/', end);
    if (start == std::string_view::npos) break;
    const std::size_t next = std::min(path.find('/', start), path.size());
    const std::string_view name = key.substr(0, key.find('/'));
    if (unescaped_name(path.substr(start, next - start)) != name) break;
    key.remove_prefix(std::min(name.size() + 1, key.size()));
    end = next;
  }
  return {path.substr(0, end), key};
}

}  // namespace

std::string WebSite::url_of(const std::string& key) const {
  const auto [typed, rest] = split_key(path, key);
  return fmt::format("{}{}{}{}", origin, typed, rest.empty() ? "" : "/", escaped_path(rest));
}

std::string WebSite::untyped_part(const std::string& key) const {
  return std::string(split_key(path, key).rest);
}

std::string_view WebSite::query_for(const std::string& key) const {
  return url_of(key) == origin + path ? std::string_view(query) : std::string_view();
}

std::string plain_web_url(const std::string& text) {
  const WebSite site = split_web_url(text);
  const std::string key = join(names_in_path(site.path), "/");
  const bool is_plain = site.login.empty() && site.query.empty() &&
                        site.path == (key.empty() ? "" : "/" + escaped_path(key));
  std::string url = site.origin + site.path;
  if (is_plain) return url;
  if (is_mark(site.login)) marked_site(site);
  return url.insert(url.find("://") + 3, (is_mark(site.login) ? site.login : mark_for(site)) + "@");
}

WebLocation parse_web_location(const std::string& url) {
  const WebSite site = split_web_url(url);
  return {is_mark(site.login) ? marked_site(site) : site, join(names_in_path(site.path), "/")};
}

}  // namespace ckpt

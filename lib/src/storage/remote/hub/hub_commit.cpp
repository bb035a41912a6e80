#include "storage/remote/hub/hub_commit.h"

#include "base/text.h"
#include "storage/remote/http/plumbing.h"
#include "storage/remote/http/url.h"
#include "storage/remote/opened_versions.h"

namespace ckpt {
namespace {

// Of a header such as `<URL>; rel="prev", <URL>; rel="next"`. Empty if there is none.
std::string next_link(std::string_view links) {
  for (const std::string_view link : split(links, '<')) {
    const std::size_t end = link.find('>');
    if (end == std::string_view::npos) continue;
    const std::string relation = lowercase(link.substr(end));
    if (relation.find("rel=\"next\"") != std::string::npos ||
        relation.find("rel=next") != std::string::npos)
      return std::string(link.substr(0, end));
  }
  return {};
}

// Unset unless the answer is a listing.
std::optional<ListPage> parse_tree(const http::Response& answer, const std::string& url) {
  const std::optional<http::JsonValue> entries = http::parse_json_tree(answer.body);
  if (!entries || entries->kind != http::JsonValue::Kind::array) return std::nullopt;
  ListPage page;
  for (const http::JsonValue& entry : entries->children) {
    const std::string path(entry.text_of("path"));
    if (path.empty()) return std::nullopt;
    if (entry.text_of("type") == "directory") {
      page.folders.push_back(path + '/');
      continue;
    }
    const std::int64_t size = parse_integer(entry.text_of("size")).value_or(-1);
    if (size < 0) return std::nullopt;
    // It has no version: the commit pins it, and each server that holds it has an ETag of its own.
    page.objects.push_back({path, static_cast<std::uint64_t>(size), ""});
  }
  for (const auto& [name, value] : answer.headers) {
    const std::string link = name == "link" ? next_link(value) : "";
    if (link.empty()) continue;
    page.next = http::resolve_url(url, link).value_or("");
    if (http::origin_of(page.next).empty()) return std::nullopt;
  }
  return page;
}

}  // namespace

const HubCommit::Pin& HubCommit::pin() {
  const std::lock_guard lock(api_mutex_);
  if (pin_) return *pin_;
  HubClient client(repository_);
  std::string hash = client.find_commit();
  note_commit(repository_.top, hash);
  return pin_.emplace(Pin{std::move(client), std::move(hash)});
}

// A page's token is its number and its URL, so that links which never end are noticed.
ListPage HubCommit::list(const std::string& prefix, ListDepth depth, const std::string& page) {
  constexpr std::int64_t kMostPages = 2000;
  const Pin& pinned = pin();
  const std::size_t space = page.find(' ');
  const std::int64_t number = parse_integer(page.substr(0, space)).value_or(1);
  if (number > kMostPages) pinned.client.fail_odd_answer();
  const std::string url = page.empty()
                              ? pinned.client.tree_url(pinned.hash, without_suffix(prefix, "/"),
                                                       depth == ListDepth::all)
                              : page.substr(space + 1);

  const std::lock_guard lock(api_mutex_);
  auto known = pages_.find(url);
  if (known == pages_.end()) {
    const std::optional<http::Response> answer = pinned.client.ask(url);
    if (!answer && !page.empty()) pinned.client.fail_odd_answer();
    std::optional<ListPage> fetched = answer ? parse_tree(*answer, url) : ListPage();
    if (!fetched) pinned.client.fail_odd_answer();
    known = pages_.emplace(url, std::move(*fetched)).first;
  }
  ListPage found = known->second;
  if (depth == ListDepth::all) found.folders.clear();
  if (!found.next.empty()) found.next = fmt::format("{} {}", number + 1, found.next);
  return found;
}

http::ObjectAccess HubCommit::access_to(const std::string& key, std::string shown) {
  const Pin& pinned = pin();
  const std::lock_guard lock(files_mutex_);
  return {
      .shown = std::move(shown),
      .get =
          [&pinned, &file = files_[key], key](http::Request request) {
            request.url = pinned.client.file_url(pinned.hash, key);
            pinned.client.authorize(request);
            return file.get(request);
          },
      .explain = [&pinned](const http::Response& answer) { return pinned.client.explain(answer); }};
}

}  // namespace ckpt

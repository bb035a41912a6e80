#include "storage/remote/hub/hub_client.h"

#include "base/error.h"
#include "base/text.h"
#include "ckpt/files.h"
#include "storage/remote/http/plumbing.h"
#include "storage/remote/http/redirects.h"
#include "storage/remote/http/retry.h"
#include "storage/remote/http/url.h"
#include "storage/url_text.h"

namespace ckpt {

HubClient::HubClient(HubRepository repository)
    : repository_(std::move(repository)), settings_(in_file(repository_.top, read_hub_settings)) {}

std::string HubClient::api_url() const {
  return fmt::format("{}/api/{}s/{}", settings_.endpoint, repository_.kind, repository_.id);
}

std::string HubClient::page_url() const {
  return fmt::format("{}/{}{}", settings_.endpoint,
                     repository_.kind == "model" ? "" : repository_.kind + "s/", repository_.id);
}

std::string HubClient::find_commit() const {
  const std::optional<http::Response> answer =
      ask(fmt::format("{}/revision/{}", api_url(), http::percent_encoded(repository_.revision)));
  const std::optional<http::JsonValue> info =
      answer ? http::parse_json_tree(answer->body) : std::nullopt;
  const std::string_view commit = info ? info->text_of("sha") : std::string_view();
  // It goes into URLs and paths.
  if (commit.size() < 40 || commit.size() > 64 || !from_hex(commit)) fail_odd_answer();
  return std::string(commit);
}

std::string HubClient::tree_url(const std::string& commit, const std::string& folder,
                                bool recursive) const {
  return fmt::format("{}/tree/{}{}{}{}", api_url(), commit, folder.empty() ? "" : "/",
                     escaped_path(folder), recursive ? "?recursive=true" : "");
}

std::string HubClient::file_url(const std::string& commit, const std::string& key) const {
  return fmt::format("{}/resolve/{}/{}", page_url(), commit, escaped_path(key));
}

void HubClient::authorize(http::Request& request) const {
  if (!settings_.token.empty() &&
      http::origin_of(request.url) == http::origin_of(settings_.endpoint))
    request.headers.emplace_back("Authorization", "Bearer " + settings_.token);
}

std::optional<http::Response> HubClient::ask(const std::string& url) const {
  http::Request request{.url = url};
  authorize(request);
  http::Backoff backoff;
  while (true) {
    http::Response response = http::send_following(request);
    if (response.status == 200) return response;
    if (response.status == 404 && response.header("x-error-code") == "EntryNotFound")
      return std::nullopt;
    if (http::is_transient(response) && backoff.wait_after(response)) continue;
    const std::string why =
        response.status == 0 ? "cannot ask the Hub: " + response.failure : explain(response);
    fail_at(ErrorKind::io, why + backoff.account_of(response), repository_.top);
  }
}

std::string HubClient::server_words(const http::Response& refusal) const {
  const std::string_view words = refusal.header("x-error-message");
  const bool has_token =
      !settings_.token.empty() && words.find(settings_.token) != std::string_view::npos;
  return fmt::format("HTTP {}{}", refusal.status,
                     words.empty() || has_token ? "" : ": " + quote(words));
}

// Without the right token, the Hub does not say whether a repository exists.
std::string HubClient::explain_access(const http::Response& refusal) const {
  const std::string& kind = repository_.kind;
  const std::string& source = settings_.token_source;
  const bool has_token = !settings_.token.empty();
  if (has_token && refusal.status == 401)
    return fmt::format("the Hub does not accept the token in {} ({})", source,
                       server_words(refusal));
  if (refusal.header("x-error-code") == "GatedRepo") {
    return fmt::format("this {} is gated; accept its terms at {}{}", kind,
                       printable(without_secrets(page_url())),
                       has_token ? ", with the account of the token in " + source
                                 : ", and set HF_TOKEN to a token of that account");
  }
  return fmt::format("the Hub has no {} {}, or it is private{}", kind, quote(repository_.id),
                     has_token ? fmt::format(" and the token in {} may not read it", source)
                               : "; for a private one, set HF_TOKEN");
}

std::string HubClient::explain(const http::Response& refusal) const {
  const std::string_view code = refusal.header("x-error-code");
  if (code == "RevisionNotFound") {
    return fmt::format("the {} {} has no branch, tag or commit {}", repository_.kind,
                       quote(repository_.id), quote(repository_.revision));
  }
  if (code == "EntryNotFound") return "the Hub has no such file in this commit";
  if (code == "GatedRepo" || code == "RepoNotFound" || refusal.status == 401)
    return explain_access(refusal);
  // A mirror may not say which.
  if (refusal.status == 404) {
    return fmt::format("the Hub does not find it; check the {} {} and the revision {} (HTTP 404)",
                       repository_.kind, quote(repository_.id), quote(repository_.revision));
  }
  if (refusal.status == 429) {
    return fmt::format("the Hub's limit on requests is used up (HTTP 429){}",
                       settings_.token.empty() ? "; it is higher with HF_TOKEN" : "");
  }
  return fmt::format("the Hub {} ({})", refusal.status == 403 ? "refuses it" : "did not give it",
                     server_words(refusal));
}

void HubClient::fail_odd_answer() const {
  fail_at(ErrorKind::io,
          say("{} does not answer as the Hub does; check HF_ENDPOINT and the proxy",
              printable(without_secrets(settings_.endpoint))),
          repository_.top);
}

}  // namespace ckpt

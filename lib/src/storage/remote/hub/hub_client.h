#pragma once

#include <optional>
#include <string>

#include "storage/remote/http/client.h"
#include "storage/remote/hub/hub_location.h"
#include "storage/remote/hub/hub_settings.h"

namespace ckpt {

/// The Hub's routes and errors, for one repository.
class HubClient {
 public:
  explicit HubClient(HubRepository repository);

  /// Asks which commit its revision is.
  std::string find_commit() const;
  std::string tree_url(const std::string& commit, const std::string& folder, bool recursive) const;
  std::string file_url(const std::string& commit, const std::string& key) const;

  /// With retries. Unset if the Hub says that the entry is missing; throws for any other refusal.
  std::optional<http::Response> ask(const std::string& url) const;
  /// Adds the token, if the request is for the Hub itself.
  void authorize(http::Request& request) const;
  std::string explain(const http::Response& refusal) const;
  [[noreturn]] void fail_odd_answer() const;

 private:
  std::string api_url() const;
  std::string page_url() const;
  std::string explain_access(const http::Response& refusal) const;
  std::string server_words(const http::Response& refusal) const;

  HubRepository repository_;
  HubSettings settings_;
};

}  // namespace ckpt

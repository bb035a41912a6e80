#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "storage/remote/http/client.h"
#include "storage/remote/http/plumbing.h"

namespace ckpt::s3 {

/// A response of S3 or STS, with its XML read.
struct Answer {
  /// An error inside a 200 has the status that it would have had by itself.
  http::Response response;
  std::optional<http::XmlElement> document = {};
  std::string code = {};    ///< An error's `Code`.
  std::string reason = {};  ///< Its `Message`: printable, short, and without secrets.
  /// An error's cause in the user's terms, if the trouble is not with the one object.
  std::string diagnosis = {};
  std::string retries = {};  ///< As `Backoff::account_of` tells of them.

  int status() const { return response.status; }
  bool is_ok() const { return status() >= 200 && status() < 300; }
  /// Whether the same request may well succeed.
  bool may_pass() const;
  bool has_code(std::initializer_list<std::string_view> codes) const;
  /// Makes it a failure that may pass.
  void set_malformed(std::string_view what);
  /// "DIAGNOSIS (CODE: REASON) (after 3 attempts)", as far as there are such.
  std::string cause() const;
};

/// `root` names the document that a success must bring, if any.
Answer read_answer(http::Response response, std::string_view root,
                   std::initializer_list<std::string_view> secrets);

/// In quotes, as most stores give it, but not all everywhere. Empty if there is none.
std::string usual_etag(std::string_view etag);

}  // namespace ckpt::s3

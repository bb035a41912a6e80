#include "storage/remote/s3/answer.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "storage/remote/http/retry.h"

namespace ckpt::s3 {
namespace {

// A store may quote the request, mostly on later lines.
std::string fit_to_show(std::string_view words, std::initializer_list<std::string_view> secrets) {
  constexpr std::size_t kLongest = 400;
  constexpr std::string_view kHidden = "***";
  words = trim(words);
  std::string text(words.substr(0, std::min(words.find('\n'), words.find("Signature="))));
  for (const std::string_view secret : secrets) {
    if (secret.empty()) continue;
    for (const std::string& form : {std::string(secret), http::percent_encoded(secret)}) {
      for (std::size_t at = 0; (at = text.find(form, at)) != std::string::npos;
           at += kHidden.size())
        text.replace(at, form.size(), kHidden);
    }
  }
  if (text.size() > kLongest) text.replace(kLongest, std::string::npos, "...");
  return printable(text);
}

int status_of_late_error(const Answer& answer) {
  if (answer.code == "PreconditionFailed") return 412;
  if (answer.code == "ConditionalRequestConflict") return 409;
  if (answer.code == "AccessDenied") return 403;
  if (answer.code.starts_with("NoSuch")) return 404;
  return answer.code.starts_with("Invalid") || answer.code.starts_with("Entity") ? 400 : 500;
}

}  // namespace

bool Answer::may_pass() const {
  return http::is_transient(response) ||
         has_code({"RequestTimeout", "IncompleteBody", "SlowDown", "Throttling",
                   "IDPCommunicationError", "OperationAborted", "ConditionalRequestConflict",
                   // Of KMS, for an encrypted bucket. Their status is 400.
                   "ThrottlingException", "KMS.ThrottlingException",
                   // The body was damaged on its way.
                   "BadDigest", "XAmzContentChecksumMismatch", "XAmzContentSHA256Mismatch"});
}

bool Answer::has_code(std::initializer_list<std::string_view> codes) const {
  return std::ranges::find(codes, code) != codes.end();
}

void Answer::set_malformed(std::string_view what) {
  response.status = 0;
  response.failure = what;
  response.may_pass = true;
}

std::string Answer::cause() const {
  std::string text = response.failure;
  if (status() != 0) {
    text = code.empty() ? fmt::format("HTTP status {}", status()) : code;
    if (!reason.empty()) text += ": " + without_suffix(reason, ".");
  }
  if (!diagnosis.empty()) text = fmt::format("{} ({})", diagnosis, text);
  return may_pass() ? text + retries : text;
}

Answer read_answer(http::Response response, std::string_view root,
                   std::initializer_list<std::string_view> secrets) {
  Answer answer{std::move(response)};
  if (answer.status() == 0 || (answer.is_ok() && root.empty())) return answer;
  answer.document = http::parse_xml(answer.response.body);
  const http::XmlElement* error = answer.document ? &*answer.document : nullptr;
  if (error != nullptr && error->name == "ErrorResponse") error = error->child("Error");
  if (error != nullptr && error->name == "Error") {
    answer.code = fit_to_show(error->text_of("Code"), secrets);
    answer.reason = fit_to_show(error->text_of("Message"), secrets);
    if (answer.is_ok()) answer.response.status = status_of_late_error(answer);
  } else if (answer.is_ok() && (!answer.document || answer.document->name != root)) {
    answer.set_malformed("the answer is cut off, or is not an S3 store's");
  }
  return answer;
}

std::string usual_etag(std::string_view etag) {
  etag = trim(etag);
  if (etag.starts_with("W/")) etag.remove_prefix(2);
  if (etag.size() >= 2 && etag.starts_with('"') && etag.ends_with('"'))
    etag = etag.substr(1, etag.size() - 2);
  // It will be sent in a header.
  if (etag.empty() || printable(etag) != etag) return {};
  return fmt::format("\"{}\"", etag);
}

}  // namespace ckpt::s3

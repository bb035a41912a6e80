#include "storage/remote/s3/credentials/sts.h"

#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"
#include "storage/remote/http/retry.h"
#include "storage/remote/s3/credentials/fields.h"
#include "storage/remote/s3/diagnosis.h"
#include "storage/remote/s3/settings.h"
#include "storage/remote/s3/signer.h"
#include "storage/remote/s3/timestamps.h"

namespace ckpt::s3 {
namespace {

std::string form_for(const std::string& action, const Role& role, const std::string& token) {
  Query form = {
      {"Action", action},
      {"Version", "2011-06-15"},
      {"RoleArn", role.arn},
      {"RoleSessionName", role.session_name.empty()
                              ? fmt::format("ckpt-{}", wall_time_now().time_since_epoch().count())
                              : role.session_name},
      {"ExternalId", role.external_id},
      {"DurationSeconds", role.duration_seconds},
      {"WebIdentityToken", token}};
  std::erase_if(form, [](const auto& field) { return field.second.empty(); });
  return encoded_query(form);
}

AccessKeys keys_in_result(const http::XmlElement* result, const Role& role) {
  const http::XmlElement* given = result != nullptr ? result->child("Credentials") : nullptr;
  const auto field = [&](std::string_view name) {
    return std::string(given != nullptr ? trim(given->text_of(name)) : "");
  };
  const std::string origin = "the role " + quote(role.arn);
  return checked_keys({field("AccessKeyId"), field("SecretAccessKey"), field("SessionToken"),
                       origin, expiry_in(field("Expiration"), origin)});
}

AccessKeys call_sts(const Configuration& configuration, const std::string& action, const Role& role,
                    const AccessKeys& keys, const std::string& token) {
  const Settings settings(configuration, "sts");
  const std::string& region = settings.endpoints.usual_region().value;
  const Endpoint endpoint = settings.endpoints.in_region(region);
  const std::string form = form_for(action, role, token);
  for (http::Backoff backoff(settings.most_attempts);;) {
    http::Request request{.method = "POST",
                          .headers = {{"Content-Type", "application/x-www-form-urlencoded"}},
                          .body = bytes_of(form),
                          .ca_file = settings.ca_file};
    address_and_sign(request, endpoint, "", {}, to_hex(http::sha256(form)), keys,
                     {"sts", region, wall_time_now()});
    Answer answer =
        read_answer(http::send(request), action + "Response", {keys.secret, keys.token, token});
    if (answer.is_ok()) return keys_in_result(answer.document->child(action + "Result"), role);
    if (answer.may_pass() && backoff.wait_after(answer.response)) continue;
    answer.retries = backoff.account_of(answer.response);
    if (token.empty() || answer.status() == 0)
      answer.diagnosis = diagnose(answer, keys, endpoint, region);
    fail(ErrorKind::io, "cannot assume the role {}{}: {}", quote(role.arn),
         token.empty() ? "" : " with the web identity token", answer.cause());
  }
}

}  // namespace

AccessKeys assume_role(const Configuration& configuration, const Role& role,
                       const AccessKeys& keys) {
  return call_sts(configuration, "AssumeRole", role, keys, {});
}

AccessKeys assume_role_with_token(const Configuration& configuration, const Role& role,
                                  const std::string& web_identity_token) {
  return call_sts(configuration, "AssumeRoleWithWebIdentity", role, {}, web_identity_token);
}

}  // namespace ckpt::s3

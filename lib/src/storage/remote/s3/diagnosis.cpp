#include "storage/remote/s3/diagnosis.h"

#include <fmt/format.h>

#include "base/text.h"
#include "storage/remote/s3/timestamps.h"

namespace ckpt::s3 {
namespace {

std::string clock_trouble(const Answer& answer) {
  const auto theirs = http::parse_date(answer.response.header("date"));
  const auto ahead =
      std::chrono::round<std::chrono::minutes>(wall_time_now() - theirs.value_or(wall_time_now()));
  if (ahead.count() == 0) return "this machine's clock differs too much from the store's";
  return fmt::format("this machine's clock is {} {} the store's",
                     count_of(static_cast<std::uint64_t>(abs(ahead).count()), "minute"),
                     ahead.count() > 0 ? "ahead of" : "behind");
}

bool is_in_quotes(std::string_view text) {
  return text.size() > 1 && (text.front() == '"' || text.front() == '\'') &&
         text.back() == text.front();
}

std::string key_trouble(const Answer& answer, const AccessKeys& keys) {
  if (keys.id.empty()) {
    if (answer.status() != 401 && answer.status() != 403) return {};
    return "permission denied, and no AWS credentials were found; set AWS_ACCESS_KEY_ID and "
           "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE";
  }
  if (says_keys_expired(answer))
    return fmt::format("the session token from {} has expired", keys.origin);
  if (answer.has_code({"InvalidAccessKeyId", "InvalidClientTokenId", "SignatureDoesNotMatch",
                       "InvalidToken", "InvalidTokenId"}) &&
      (is_in_quotes(keys.id) || is_in_quotes(keys.secret) || is_in_quotes(keys.token)))
    return fmt::format("a key from {} is in quotes; remove them", keys.origin);
  if (answer.has_code({"InvalidAccessKeyId", "InvalidClientTokenId"})) {
    const bool lacks_token = keys.id.starts_with("ASIA") && keys.token.empty();
    return fmt::format(
        "the access key id from {} {}", keys.origin,
        lacks_token ? "is a temporary one, and lacks its session token" : "is not known there");
  }
  if (answer.code == "SignatureDoesNotMatch")
    return fmt::format("the secret access key from {} is wrong", keys.origin);
  if (answer.has_code({"InvalidToken", "InvalidTokenId"}))
    return fmt::format("the session token from {} is not valid", keys.origin);
  if (is_plain_denial(answer))
    return fmt::format("permission denied to the keys from {}", keys.origin);
  return {};
}

}  // namespace

std::string diagnose(const Answer& answer, const AccessKeys& keys, const Endpoint& endpoint,
                     const std::string& region) {
  if (answer.is_ok()) return {};
  if (answer.status() == 0) return "no valid answer from " + endpoint.shown();
  if (answer.code == "RequestTimeTooSkewed") return clock_trouble(answer);
  if (answer.code == "NoSuchBucket") return "no such bucket at " + endpoint.shown();
  if (answer.code == "InvalidBucketName") return "the bucket's name is not valid";

  const std::string named = region_named_by(answer);
  if (!named.empty() && named != region)
    return fmt::format("the bucket is in the region {}, not {}; set AWS_REGION", named, region);
  if (answer.status() < 400) {
    return fmt::format("{} does not serve this bucket in the region {}", endpoint.shown(), region);
  }
  if (answer.has_code({"InvalidRegion", "IllegalLocationConstraintException"}) ||
      (answer.code == "AuthorizationHeaderMalformed" &&
       answer.reason.find("region") != std::string::npos))
    return fmt::format("the region {} is wrong for this bucket; set AWS_REGION", region);

  if (std::string trouble = key_trouble(answer, keys); !trouble.empty()) return trouble;
  if (answer.code.empty() && !answer.may_pass())
    return endpoint.shown() + " does not answer as an S3 store does";
  return {};
}

std::string region_named_by(const Answer& answer) {
  if (answer.status() != 301 && answer.status() != 302 && answer.status() != 307 &&
      answer.status() != 400)
    return {};
  std::string_view region = answer.response.header("x-amz-bucket-region");
  if (region.empty() && answer.document) region = answer.document->text_of("Region");
  return std::string(is_region_name(region) ? region : "");
}

bool says_keys_expired(const Answer& answer) {
  return answer.has_code({"ExpiredToken", "TokenRefreshRequired"});
}

bool is_plain_denial(const Answer& answer) {
  return answer.code == "AccessDenied";
}

}  // namespace ckpt::s3

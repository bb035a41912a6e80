#include "storage/remote/s3/bucket_client.h"

#include <algorithm>
#include <utility>

#include "base/bytes.h"
#include "base/crc32.h"
#include "base/error.h"
#include "base/text.h"
#include "storage/remote/http/retry.h"
#include "storage/remote/s3/diagnosis.h"
#include "storage/remote/s3/timestamps.h"

namespace ckpt::s3 {
namespace {

// A larger body is left to its CRC, which is many times quicker.
constexpr std::size_t kLargestSignedBody = std::size_t{64} << 10;

std::string crc_header_value(std::span<const std::byte> body) {
  std::string bytes;
  append_number(bytes, crc32_of(body));
  std::ranges::reverse(bytes);
  return http::base64(bytes);
}

std::string payload_hash_of(std::span<const std::byte> body, bool with_crc) {
  if (with_crc && body.size() > kLargestSignedBody) return std::string(kUnsignedPayload);
  return to_hex(http::sha256({reinterpret_cast<const char*>(body.data()), body.size()}));
}

// A 501 need not say which header it means. The CRC goes first, since nothing is lost with it.
bool may_refuse_crc(const Answer& answer) {
  return answer.status() == 501 || (answer.status() == 400 && !answer.may_pass() &&
                                    lowercase(answer.reason).find("checksum") != std::string::npos);
}

void respell_etag(http::Response& response) {
  for (auto& [name, value] : response.headers) {
    if (name == "etag") value = usual_etag(value);
  }
}

}  // namespace

BucketClient::BucketClient(std::shared_ptr<Account> account, std::string bucket)
    : account_(std::move(account)),
      bucket_(std::move(bucket)),
      facts_(account_->facts_of(bucket_)) {}

std::string BucketClient::url_of(const std::string& key) const {
  return fmt::format("s3://{}{}{}", bucket_, key.empty() ? "" : "/", key);
}

Answer BucketClient::send(const Call& call) const {
  for (http::Backoff backoff(most_attempts());;) {
    Answer answer = attempt(call);
    answer.retries = backoff.account_of(answer.response);
    if (!answer.may_pass() || !backoff.wait_after(answer.response)) return answer;
  }
}

Answer BucketClient::attempt(const Call& call) const {
  bool has_moved = false;
  bool has_renewed = false;
  while (true) {
    const AccessKeys keys = in_file(url_of(call.key), [&] { return account_->keys(); });
    const std::string region = account_->region_of(bucket_);
    const bool with_crc = call.wants_checksum && sends_crc();
    Answer answer = exchange(call, keys, region, with_crc);

    const std::string named = region_named_by(answer);
    if (!named.empty() && named != region && !std::exchange(has_moved, true)) {
      account_->set_region(bucket_, named);
      continue;
    }
    const bool wants_keys =
        says_keys_expired(answer) || (keys.id.empty() && answer.status() == 403);
    if (wants_keys && !std::exchange(has_renewed, true) &&
        in_file(url_of(call.key), [&] { return account_->replace_keys(keys); }))
      continue;
    if (with_crc && may_refuse_crc(answer)) {
      facts_.refuses_crc = true;
      continue;
    }
    if (answer.is_ok() || answer.code == "NoSuchKey") facts_.exists = true;
    return answer;
  }
}

Answer BucketClient::exchange(const Call& call, const AccessKeys& keys, const std::string& region,
                              bool with_crc) const {
  const Settings& settings = account_->settings();
  http::Request request = call.request;
  request.ca_file = settings.ca_file;
  if (with_crc) {
    request.headers.emplace_back("x-amz-checksum-crc32", crc_header_value(request.body));
    request.headers.emplace_back("x-amz-sdk-checksum-algorithm", "CRC32");
  }
  if (request.sink_for) {
    request.sink_for = [&call](http::Response start) {
      respell_etag(start);
      return call.request.sink_for(start);
    };
  }
  address_and_sign(request, settings.endpoints.of_bucket(bucket_, region),
                   call.key.empty() ? "" : "/" + encoded_key(call.key), call.query,
                   payload_hash_of(request.body, with_crc), keys, {"s3", region, wall_time_now()});

  Answer answer = read_answer(http::send(request), call.root, {keys.secret, keys.token});
  respell_etag(answer.response);
  if (answer.is_ok() && call.check) call.check(answer);
  answer.diagnosis = diagnose(answer, keys, settings.endpoints.in_region(region), region);
  return answer;
}

void BucketClient::fail_to(std::string_view action, const std::string& key,
                           const Answer& answer) const {
  fail_at(ErrorKind::io, say("cannot {}: {}", action, answer.cause()), url_of(key));
}

}  // namespace ckpt::s3

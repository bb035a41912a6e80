#include "storage/remote/s3/s3_bucket.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"
#include "storage/remote/http/ranges.h"
#include "storage/remote/http/retry.h"
#include "storage/remote/s3/bucket_client.h"
#include "storage/remote/s3/diagnosis.h"
#include "storage/remote/s3/list_objects.h"
#include "storage/remote/s3/object_keys.h"
#include "storage/remote/s3/remove_objects.h"
#include "storage/remote/s3/timestamps.h"

namespace ckpt::s3 {
namespace {

constexpr std::string_view kWriterHeader = "x-amz-meta-ckpt-writer";
// Some stores stay silent while they work.
constexpr std::uint64_t kSlowestCopyPerSecond = 10'000'000;
constexpr std::chrono::milliseconds kTimeToJoinPart{200};

http::Headers headers_of_new_object(const std::string& writer) {
  http::Headers headers = {{"Content-Type", "application/octet-stream"}};
  if (!writer.empty()) headers.emplace_back(kWriterHeader, writer);
  return headers;
}

ObjectStatus status_in(const http::Response& response, const std::string& key, std::uint64_t size) {
  const WallTime now = http::parse_date(response.header("date")).value_or(wall_time_now());
  const WallTime modified = http::parse_date(response.header("last-modified")).value_or(now);
  return {{key, size, std::string(response.header("etag")), modified},
          std::string(response.header(kWriterHeader)),
          std::max(now - modified, std::chrono::seconds(0))};
}

std::int64_t length_in(const http::Response& response) {
  return parse_integer(response.header("content-length")).value_or(-1);
}

bool says_missing(const Answer& answer) {
  return answer.status() == 404 && answer.code != "NoSuchBucket";
}

std::string etag_in(const Answer& answer) {
  return usual_etag(answer.document ? answer.document->text_of("ETag")
                                    : answer.response.header("etag"));
}

void require_etag(Answer& answer) {
  if (etag_in(answer).empty()) answer.set_malformed("the answer has no ETag");
}

bool is_by(const std::string& writer, const std::optional<ObjectStatus>& found) {
  return found && !writer.empty() && found->writer == writer;
}

bool holds_for(const Condition& condition, const std::optional<ObjectStatus>& found) {
  if (condition.kind == Condition::Kind::absent) return !found;
  return condition.kind == Condition::Kind::any ||
         (found && found->info.version == condition.version);
}

bool breaks(const Condition& condition, const Answer& answer) {
  return (condition.kind != Condition::Kind::any && answer.status() == 412) ||
         (condition.kind == Condition::Kind::version && answer.code == "NoSuchKey");
}

class S3Bucket final : public Bucket {
 public:
  explicit S3Bucket(const std::string& name) : client_(Account::current(), name) {}

  std::string url_of(const std::string& key) const override { return client_.url_of(key); }

  std::optional<ListPage> list(const std::string& prefix, ListDepth depth,
                               const std::string& page) const override {
    return list_objects(client_, prefix, depth, page);
  }

  FirstRead first_read(const std::string& key, std::size_t head_size) const override {
    if (!flaw_of_key(key).empty()) return {};
    Answer last;
    return http::first_read(access_to(key, last), key, head_size);
  }

  void read(const ObjectInfo& object, std::uint64_t offset,
            std::span<std::byte> out) const override {
    Answer last;
    http::read_range(access_to(object.key, last), object, offset, out);
  }

  std::optional<ObjectStatus> status(const std::string& key) const override {
    if (!flaw_of_key(key).empty()) return std::nullopt;
    const Call head{.request = {.method = "HEAD"}, .key = key, .check = [](Answer& answer) {
                      if (length_in(answer.response) < 0)
                        answer.set_malformed("the answer does not give the size");
                    }};
    Answer answer = client_.send(head);
    if (!answer.is_ok() && !answer.may_pass() &&
        !(says_missing(answer) && client_.facts().exists)) {
      // The answer to HEAD has no body that would say what is wrong.
      answer = client_.send({.request = {.headers = {{"Range", "bytes=0-0"}}}, .key = key});
      if (answer.is_ok() || answer.status() == 416) answer = client_.send(head);
    }
    if (says_missing(answer)) return std::nullopt;
    if (!answer.is_ok()) client_.fail_to("read", key, answer);
    return status_in(answer.response, key, static_cast<std::uint64_t>(length_in(answer.response)));
  }

  std::optional<SmallObject> get(const std::string& key, std::uint64_t limit) const override {
    if (!flaw_of_key(key).empty()) return std::nullopt;
    std::string bytes;
    const auto take = [&](std::span<const std::byte> more) {
      if (more.size() > limit - bytes.size()) {
        fail_at(ErrorKind::limit, say("the object is over the limit of {}", format_size(limit)),
                url_of(key));
      }
      bytes.append(reinterpret_cast<const char*>(more.data()), more.size());
    };
    const auto sink_for = [&](const http::Response& start) {
      bytes.clear();
      return start.status == 200 ? http::BodySink(take) : http::BodySink();
    };
    const Answer answer = client_.send({.request = {.sink_for = sink_for}, .key = key});
    if (says_missing(answer)) return std::nullopt;
    if (answer.status() != 200) client_.fail_to("read", key, answer);
    ObjectStatus found = status_in(answer.response, key, bytes.size());
    return SmallObject{std::move(found), std::move(bytes)};
  }

  std::optional<std::string> put(const std::string& key, std::span<const std::byte> bytes,
                                 const std::string& writer,
                                 const Condition& condition) const override {
    require_writable(key);
    const Answer answer = send_if(
        condition,
        {.request = {.method = "PUT", .headers = headers_of_new_object(writer), .body = bytes},
         .key = key,
         .check = require_etag,
         .wants_checksum = true});
    if (answer.is_ok()) return etag_in(answer);
    if (answer.may_pass() || breaks(condition, answer)) {
      const auto found = look_after(answer, key);
      if (is_by(writer, found) && has_bytes(found->info, bytes)) return found->info.version;
    }
    if (!breaks(condition, answer)) client_.fail_to("write", key, answer);
    return std::nullopt;
  }

  // No checksum is declared for the upload, as by boto3's own calls. The store still checks each
  // part's. With one declared, MinIO refuses copied parts.
  Upload begin_upload(const std::string& key, const std::string& writer) const override {
    require_writable(key);
    const Answer answer =
        client_.send({.request = {.method = "POST", .headers = headers_of_new_object(writer)},
                      .key = key,
                      .query = {{"uploads", ""}},
                      .root = "InitiateMultipartUploadResult",
                      .check = [](Answer& begun) {
                        if (begun.document->text_of("UploadId").empty())
                          begun.set_malformed("the answer does not name the upload");
                      }});
    if (!answer.is_ok()) client_.fail_to("write", key, answer);
    return {key, std::string(answer.document->text_of("UploadId")), writer};
  }

  UploadedPart upload_part(const Upload& upload, unsigned number,
                           std::span<const std::byte> bytes) const override {
    Call call = call_for_part(upload, number);
    call.request.body = bytes;
    call.wants_checksum = true;
    const Answer answer = client_.send(call);
    if (!answer.is_ok()) fail_upload(upload, answer);
    return {etag_in(answer), {}};
  }

  bool is_beside(const Bucket& other) const override {
    const auto* bucket = dynamic_cast<const S3Bucket*>(&other);
    return bucket != nullptr && &bucket->client_.account() == &client_.account();
  }

  UploadedPart copy_part(const Upload& upload, unsigned number,
                         const ObjectRange& from) const override {
    const auto& [bucket, object, bytes] = from;
    Call call = call_for_part(upload, number);
    call.root = "CopyPartResult";
    call.request.time_to_think = std::chrono::seconds(bytes.size() / kSlowestCopyPerSecond);
    http::Headers& headers = call.request.headers;
    headers.emplace_back(
        "x-amz-copy-source",
        static_cast<const S3Bucket&>(bucket).client_.bucket() + "/" + encoded_key(object.key));
    if (!object.version.empty()) headers.emplace_back("x-amz-copy-source-if-match", object.version);
    // AWS takes no range of an object under 5 MB.
    if (bytes.size() != object.size) {
      headers.emplace_back("x-amz-copy-source-range",
                           fmt::format("bytes={}-{}", bytes.begin, bytes.end - 1));
    }
    const Answer answer = client_.send(call);
    if (answer.status() == 412 || answer.code == "NoSuchKey") {
      fail_at(ErrorKind::io, "the object changed while it was being copied",
              bucket.url_of(object.key), {}, ErrorCode::changed);
    }
    if (!answer.is_ok()) fail_upload(upload, answer);
    return {etag_in(answer), {}};
  }

  std::optional<std::string> complete(const Upload& upload, const std::vector<UploadedPart>& parts,
                                      const Condition& condition) const override {
    std::string body =
        R"(<CompleteMultipartUpload xmlns="http://s3.amazonaws.com/doc/2006-03-01/">)";
    for (std::size_t i = 0; i < parts.size(); ++i) {
      body += fmt::format("<Part><ETag>{}</ETag><PartNumber>{}</PartNumber></Part>",
                          xml_escaped(parts[i].etag), i + 1);
    }
    body += "</CompleteMultipartUpload>";
    const Answer answer =
        send_if(condition, {.request = {.method = "POST",
                                        .headers = {{"Content-Type", "application/xml"}},
                                        .body = bytes_of(body),
                                        .time_to_think = kTimeToJoinPart * parts.size()},
                            .key = upload.key,
                            .query = {{"uploadId", upload.id}},
                            .root = "CompleteMultipartUploadResult",
                            .check = require_etag});
    if (answer.is_ok()) return etag_in(answer);
    // A race with another writer, which AWS answers with 409, ends the upload too.
    const bool has_ended = answer.code == "NoSuchUpload" || answer.status() == 409;
    if (answer.may_pass() || breaks(condition, answer) || has_ended) {
      const auto found = look_after(answer, upload.key);
      if (is_by(upload.writer, found) && found->info.version != condition.version)
        return found->info.version;
      if (has_ended && found && !holds_for(condition, found)) return std::nullopt;
    }
    if (!breaks(condition, answer)) fail_upload(upload, answer);
    return std::nullopt;
  }

  void abort(const Upload& upload) const override {
    // Without either, the request would remove the object or the bucket.
    if (upload.id.empty() || !flaw_of_key(upload.key).empty()) return;
    const Answer answer = client_.send(
        {.request = {.method = "DELETE"}, .key = upload.key, .query = {{"uploadId", upload.id}}});
    if (!answer.is_ok() && !says_missing(answer))
      client_.fail_to("abort the upload", upload.key, answer);
  }

  void remove(std::span<const std::string> keys) const override { remove_objects(client_, keys); }

  bool lacks_conditions() const override { return client_.facts().refused_conditions != 0; }

 private:
  // `last` keeps the latest refusal, and must outlive the result.
  http::ObjectAccess access_to(const std::string& key, Answer& last) const {
    const auto get_once = [this, &key, &last](http::Request request) {
      last = client_.attempt({.request = std::move(request), .key = key});
      http::Response response = last.response;
      if (last.status() == 0 || (last.may_pass() && !http::is_transient(response))) {
        response.status = 0;
        response.failure = last.cause();
        response.may_pass = last.may_pass();
      }
      return response;
    };
    const auto explain = [this, &key, &last](const http::Response&) {
      const bool is_about_object = is_plain_denial(last) || says_missing(last) ||
                                   last.status() == 412 || last.status() == 416;
      if (!is_about_object && !last.may_pass()) client_.fail_to("read", key, last);
      return last.cause();
    };
    return {url_of(key), client_.most_attempts(), get_once, explain};
  }

  void require_writable(const std::string& key) const {
    std::string flaw = flaw_of_key(key);
    if (!fits_in_xml(key)) flaw = "the key has a control character, which S3's XML cannot hold";
    if (!flaw.empty()) fail_at(ErrorKind::usage, "cannot write: " + flaw, url_of(key));
  }

  // Where the store lacks the condition, a look beforehand is the best that can be done.
  Answer send_if(const Condition& condition, const Call& call) const {
    if (condition.kind == Condition::Kind::any) return client_.send(call);
    const bool wants_absence = condition.kind == Condition::Kind::absent;
    const unsigned bit = (wants_absence ? 1U : 2U) << (call.request.method == "PUT" ? 0 : 2);
    if ((client_.facts().refused_conditions & bit) == 0) {
      Call conditional = call;
      conditional.request.headers.emplace_back(wants_absence ? "If-None-Match" : "If-Match",
                                               wants_absence ? "*" : condition.version);
      Answer answer = client_.send(conditional);
      if (answer.status() != 501) return answer;
      client_.facts().refused_conditions |= bit;
    }
    if (holds_for(condition, status(call.key))) return client_.send(call);
    Answer refusal;
    refusal.response.status = 412;
    return refusal;
  }

  // What is at the key after a write that failed, or seemed to. Even a first refusal may be of our
  // own write, since libcurl and proxies repeat a request whose connection broke.
  std::optional<ObjectStatus> look_after(const Answer& failed, const std::string& key) const {
    if (!failed.may_pass()) return status(key);
    // The store has had all its attempts, so it gets only one more.
    const Answer answer = client_.attempt({.request = {.method = "HEAD"}, .key = key});
    if (!answer.is_ok() || length_in(answer.response) < 0) return std::nullopt;
    return status_in(answer.response, key, static_cast<std::uint64_t>(length_in(answer.response)));
  }

  bool has_bytes(const ObjectInfo& object, std::span<const std::byte> bytes) const {
    if (object.size != bytes.size()) return false;
    std::vector<std::byte> stored(std::min<std::size_t>(bytes.size(), std::size_t{4} << 20));
    try {
      for (std::size_t at = 0; at < bytes.size(); at += stored.size()) {
        stored.resize(std::min(stored.size(), bytes.size() - at));
        read(object, at, stored);
        if (!std::ranges::equal(stored, bytes.subspan(at, stored.size()))) return false;
      }
    } catch (const Error& error) {
      if (error.code() != ErrorCode::changed) throw;
      return false;
    }
    return true;
  }

  static Call call_for_part(const Upload& upload, unsigned number) {
    return {.request = {.method = "PUT"},
            .key = upload.key,
            .query = {{"partNumber", std::to_string(number)}, {"uploadId", upload.id}},
            .check = require_etag};
  }

  [[noreturn]] void fail_upload(const Upload& upload, Answer answer) const {
    if (answer.code == "NoSuchUpload")
      answer.diagnosis = "another writer or a lifecycle rule has ended the upload";
    client_.fail_to("write", upload.key, answer);
  }

  BucketClient client_;
};

}  // namespace
}  // namespace ckpt::s3

namespace ckpt {

BucketPtr s3_bucket(const std::string& name) {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyz0123456789.-_";
  if (name.find_first_not_of('.') == std::string::npos ||
      lowercase(name).find_first_not_of(kLetters) != std::string::npos)
    fail_usage("{} is not the name of a bucket", quote(name));
  return std::make_shared<s3::S3Bucket>(name);
}

}  // namespace ckpt

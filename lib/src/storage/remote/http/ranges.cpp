#include "storage/remote/http/ranges.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/text.h"
#include "storage/remote/http/plumbing.h"
#include "storage/remote/http/range_headers.h"
#include "storage/remote/http/retry.h"
#include "storage/remote/http/spool.h"

namespace ckpt::http {
namespace {

/// Ends a request whose body goes on after what is wanted of it.
struct EnoughOfBody {};

[[noreturn]] void fail_to_read(const ObjectAccess& access, const std::string& why) {
  fail_at(ErrorKind::io, "cannot read: " + why, access.shown);
}

[[noreturn]] void fail_other_version(const ObjectAccess& access) {
  fail_at(ErrorKind::io, "it changed while it was read", access.shown, {}, ErrorCode::changed);
}

std::string cause_in(const ObjectAccess& access, const Response& response) {
  if (response.status == 0) return response.failure;
  if (response.status >= 300) return access.explain(response);
  return fmt::format("the server answered with HTTP {}, and not with the file", response.status);
}

void wait_or_give_up(const ObjectAccess& access, Backoff& backoff, const Response& failed) {
  if (is_transient(failed) && backoff.wait_after(failed)) return;
  fail_to_read(access, cause_in(access, failed) + backoff.account_of(failed));
}

// Only its end shows where a body without a length ends, so one that is cut looks whole.
Response cut_short() {
  Response response;
  response.failure = "the server sent fewer bytes than it announced";
  response.may_pass = true;
  return response;
}

bool has_content(const Response& response) {
  return response.status == 200 || response.status == 206;
}

Request request_for_bytes() {
  Request request;
  // Ranges would count the encoded bytes.
  request.headers.emplace_back("Accept-Encoding", "identity");
  return request;
}

void ask_for_range(Request& request, std::uint64_t offset, std::size_t size) {
  request.headers.emplace_back("Range", fmt::format("bytes={}-{}", offset, offset + size - 1));
}

/// Of an answer with content. Unset if that is the whole object.
std::optional<ContentRange> checked_range(const ObjectAccess& access, const Response& response,
                                          std::uint64_t offset) {
  if (is_compressed(response)) {
    fail_to_read(access, fmt::format("the server sends it with the Content-Encoding {}, although "
                                     "its plain bytes were asked for; download it first",
                                     quote(response.header("content-encoding"))));
  }
  // Some servers send a part with the status 200.
  const std::string_view text = response.header("content-range");
  if (response.status == 200 && text.empty()) return std::nullopt;
  const std::optional<ContentRange> range = parse_content_range(text);
  if (!range || content_length_of(response).value_or(range->size) != range->size ||
      (range->size == 0 && range->total != std::uint64_t{0}))
    fail_to_read(access, fmt::format("the server's Content-Range {} is wrong", quote(text)));
  if (range->size > 0 && range->start != offset) {
    fail_to_read(access, fmt::format("the server sent the bytes from {} on, and not from {}",
                                     range->start, offset));
  }
  return range;
}

ObjectInfo info_in(const Response& response, const std::string& key, std::uint64_t size) {
  return {key, size, version_in(response),
          parse_date(response.header("last-modified")).value_or(WallTime())};
}

/// Copies a body into a buffer, after its first `skip` bytes.
struct Filling {
  std::span<std::byte> room = {};
  std::uint64_t skip = 0;
  std::size_t filled = 0;

  void take(std::span<const std::byte> bytes) {
    const auto skipped = static_cast<std::size_t>(std::min<std::uint64_t>(skip, bytes.size()));
    skip -= skipped;
    bytes = bytes.subspan(skipped);
    const std::size_t size = std::min(bytes.size(), room.size() - filled);
    if (size > 0) std::memcpy(room.data() + filled, bytes.data(), size);
    filled += size;
    if (size < bytes.size()) throw EnoughOfBody();
  }

  BodySink sink() {
    return [this](std::span<const std::byte> bytes) { take(bytes); };
  }
};

/// Unset if a sink had enough.
std::optional<Response> get_what_is_wanted(const ObjectAccess& access, Request request) {
  try {
    return access.get(std::move(request));
  } catch (const EnoughOfBody&) {
    return std::nullopt;
  }
}

/// What one attempt at a first read got.
struct Opening {
  FirstRead read = {.outcome = FirstRead::Outcome::found};
  std::shared_ptr<Spool> spool = {};
  std::optional<Filling> filling = {};

  BodySink begin(const ObjectAccess& access, const Response& response, const std::string& key,
                 std::size_t head_size) {
    *this = {};
    if (!has_content(response)) return {};
    const std::optional<ContentRange> range = checked_range(access, response, 0);
    read.info = info_in(response, key, range ? range->total.value_or(0) : 0);
    if (!range) {
      spool = std::make_shared<Spool>(head_size);
      return [this](std::span<const std::byte> bytes) { spool->append(bytes); };
    }
    if (!range->total) throw EnoughOfBody();
    read.head.resize(std::min<std::uint64_t>(read.info.size, head_size));
    const std::span<std::byte> head = std::as_writable_bytes(std::span(read.head));
    return filling.emplace(Filling{head.first(std::min<std::uint64_t>(head.size(), range->size))})
        .sink();
  }

  FirstRead with_whole_copy() {
    spool->finish();
    read.info.size = spool->size();
    read.head = spool->head();
    read.whole = spool;
    return std::move(read);
  }

  FirstRead with_head(const ObjectAccess& access, std::size_t filled) {
    read_range(access, read.info, filled,
               std::as_writable_bytes(std::span(read.head)).subspan(filled));
    return std::move(read);
  }
};

/// Of an answer that says all there is to say without any content.
std::optional<FirstRead> read_without_content(const ObjectAccess& access, const Response& response,
                                              const std::string& key) {
  using Outcome = FirstRead::Outcome;
  const int status = response.status;
  if (status == 404 || status == 410)
    return FirstRead{.outcome = Outcome::missing, .refusal = access.explain(response)};
  if (status == 401 || status == 403)
    return FirstRead{.outcome = Outcome::refused, .refusal = access.explain(response)};
  const ContentRange range =
      parse_content_range(response.header("content-range")).value_or(ContentRange());
  // Only an empty object has no first byte.
  if (status == 416 && range.total.value_or(0) == 0)
    return FirstRead{.outcome = Outcome::found, .info = info_in(response, key, 0)};
  return std::nullopt;
}

Filling filling_from(const ObjectAccess& access, const Response& response, const ObjectInfo& object,
                     std::uint64_t offset, std::span<std::byte> out) {
  if (contradicts(response, object.version)) fail_other_version(access);
  const std::optional<ContentRange> range = checked_range(access, response, offset);
  const std::optional<std::uint64_t> total = range ? range->total : content_length_of(response);
  if (total.value_or(object.size) != object.size) fail_other_version(access);
  if (range) return {out.first(std::min<std::uint64_t>(out.size(), range->size))};
  // This could be any page, such as a gateway's.
  if (!total && !shows_version(response, object.version))
    fail_to_read(access, "the server has stopped answering with ranges");
  return {out, offset};
}

}  // namespace

FirstRead first_read(const ObjectAccess& access, const std::string& key, std::size_t head_size) {
  Backoff backoff(access.most_attempts);
  bool by_range = true;
  while (true) {
    Opening opening;
    Request request = request_for_bytes();
    if (by_range) ask_for_range(request, 0, head_size);
    request.sink_for = [&](const Response& response) {
      return opening.begin(access, response, key, head_size);
    };
    const std::optional<Response> response = get_what_is_wanted(access, std::move(request));
    if (opening.filling && (opening.filling->filled > 0 || opening.read.head.empty()))
      return opening.with_head(access, opening.filling->filled);
    if (!response) {
      if (!by_range) fail_to_read(access, "the server does not say how large it is");
      by_range = false;
      continue;
    }
    if (opening.spool && response->status == 200) return opening.with_whole_copy();
    if (auto read = read_without_content(access, *response, key)) return std::move(*read);
    wait_or_give_up(access, backoff, has_content(*response) ? cut_short() : *response);
  }
}

void read_range(const ObjectAccess& access, const ObjectInfo& object, std::uint64_t offset,
                std::span<std::byte> out) {
  Backoff backoff(access.most_attempts);
  while (!out.empty()) {
    Filling filling;
    Request request = request_for_bytes();
    ask_for_range(request, offset, out.size());
    if (is_strong_etag(object.version)) request.headers.emplace_back("If-Match", object.version);
    request.sink_for = [&](const Response& response) {
      if (!has_content(response)) return BodySink();
      filling = filling_from(access, response, object, offset, out);
      return filling.sink();
    };
    const std::optional<Response> response = get_what_is_wanted(access, std::move(request));
    offset += filling.filled;
    out = out.subspan(filling.filled);
    if (!response && offset == object.size)
      fail_to_read(access, "the server sent more bytes than the file has");
    if (filling.filled > 0) backoff.note_progress();
    // A server may send a shorter range than it was asked for.
    if (!response || (filling.filled > 0 && filling.filled == filling.room.size())) continue;
    const int status = response->status;
    if (status == 404 || status == 410 || status == 412 || status == 416)
      fail_other_version(access);
    wait_or_give_up(access, backoff, has_content(*response) ? cut_short() : *response);
  }
}

}  // namespace ckpt::http

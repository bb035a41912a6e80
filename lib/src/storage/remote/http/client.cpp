#include "storage/remote/http/client.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <exception>

#include "base/error.h"
#include "base/text.h"
#include "ckpt/runtime.h"
#include "runtime/job.h"
#include "storage/remote/http/network.h"
#include "storage/remote/http/url.h"

namespace ckpt::http {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kConnectLimit{10'000};
constexpr milliseconds kStallLimit{30'000};
constexpr milliseconds kLimitWhenWindingUp{3'000};
constexpr std::size_t kMostHeaderBytes = std::size_t{256} << 10;

std::string variable_or_empty(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::optional<milliseconds> chosen_timeout() {
  const std::string text = variable_or_empty("CKPT_HTTP_TIMEOUT");
  if (text.empty()) return std::nullopt;
  double seconds = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, seconds).ptr != end ||
      !(seconds >= 0.001 && seconds <= 86'400))
    fail_usage("CKPT_HTTP_TIMEOUT is {}, and must be a number of seconds up to a day", quote(text));
  return milliseconds(static_cast<std::int64_t>(seconds * 1000));
}

Trust trust_for(const Request& request) {
  Trust trust{request.ca_file, variable_or_empty("SSL_CERT_DIR")};
  for (const char* name : {"CURL_CA_BUNDLE", "SSL_CERT_FILE"})
    if (trust.file.empty()) trust.file = variable_or_empty(name);
  return trust;
}

std::vector<std::string> header_lines_of(const Request& request) {
  std::vector<std::string> lines;
  bool names_agent = false;
  for (const auto& [name, value] : request.headers) {
    // The value is not shown, since it may be a token.
    if (value.find_first_of(std::string_view("\r\n\0", 3)) != std::string::npos)
      fail_usage("the value for the header {} holds a line break or a NUL", quote(name));
    // To libcurl, a colon with nothing after it means that the header is left out.
    lines.push_back(value.empty() ? name + ";" : fmt::format("{}: {}", name, value));
    names_agent = names_agent || lowercase(name) == "user-agent";
  }
  if (!names_agent) lines.push_back(fmt::format("User-Agent: ckpt/{}", version()));
  return lines;
}

Exchange exchange_for(const Request& request) {
  const std::optional<milliseconds> chosen = chosen_timeout();
  Exchange exchange{.method = request.method,
                    .url = request.url,
                    .origin = origin_of(request.url),
                    .header_lines = header_lines_of(request),
                    .body = request.body,
                    .trust = trust_for(request),
                    .use_proxy = request.use_proxy,
                    .connect_limit = chosen.value_or(kConnectLimit),
                    .stall_limit = chosen.value_or(kStallLimit) + request.time_to_think,
                    .time_limit = request.time_limit};
  if (job_context().winding_up) {
    exchange.connect_limit = std::min(exchange.connect_limit, kLimitWhenWindingUp);
    exchange.stall_limit = std::min(exchange.stall_limit, kLimitWhenWindingUp);
  }
  return exchange;
}

/// Remembers most of the servers that have answered this process, and needs no lock for it.
class KnownServers {
 public:
  void add(const std::string& origin) { hashes_[hash_(origin) % hashes_.size()] = hash_(origin); }
  bool has(const std::string& origin) const {
    return hashes_[hash_(origin) % hashes_.size()] == hash_(origin);
  }

 private:
  std::hash<std::string> hash_;
  std::array<std::atomic<std::size_t>, 64> hashes_{};
};

constinit KnownServers known_servers{};

/// Puts a response together. No exception may pass through libcurl, so it keeps them for later.
class Receiver final : public Listener {
 public:
  explicit Receiver(const Request& request) : request_(request), job_(job_context().job.get()) {}

  bool take_header_line(int status, std::string_view line) noexcept override {
    return guarded([&] { add_header_line(status, line); });
  }

  bool take_body(std::span<const std::byte> bytes) noexcept override {
    return guarded([&] { add_body(bytes); });
  }

  bool is_waiting() noexcept override { return !job_is_cancelled(); }

  bool has_headers() const { return response_.status != 0; }

  Response finish() {
    if (thrown_) std::rethrow_exception(thrown_);
    return std::move(response_);
  }

 private:
  template <class Work>
  bool guarded(const Work& work) noexcept {
    try {
      work();
    } catch (...) {
      thrown_ = std::current_exception();
    }
    return !thrown_ && response_.failure.empty();
  }

  void add_header_line(int status, std::string_view line) {
    header_bytes_ += line.size();
    if (header_bytes_ > kMostHeaderBytes) {
      response_.failure = "the server's headers are too long";
    } else if (has_headers() || status < 200) {
      // Neither trailers nor interim answers are wanted.
    } else if (line == "\r\n" || line == "\n") {
      response_.status = status;
      if (request_.sink_for) sink_ = request_.sink_for(response_);
    } else if (const std::size_t colon = line.find(':');
               colon != std::string_view::npos && !line.starts_with("HTTP/")) {
      response_.headers.emplace_back(lowercase(line.substr(0, colon)),
                                     trim(line.substr(colon + 1)));
    }
  }

  void add_body(std::span<const std::byte> bytes) {
    if (job_ != nullptr) job_->bytes_read.fetch_add(bytes.size(), std::memory_order_relaxed);
    if (sink_) {
      sink_(bytes);
    } else if (bytes.size() > request_.body_limit - response_.body.size()) {
      response_.failure =
          fmt::format("the server's answer is longer than {} bytes", request_.body_limit);
    } else {
      response_.body.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    }
  }

  const Request& request_;
  Job* job_;
  Response response_;
  BodySink sink_;
  std::size_t header_bytes_ = 0;
  std::exception_ptr thrown_;
};

void note_failure(Response& response, const ExchangeEnd& end, const Exchange& exchange) {
  using Kind = ExchangeEnd::Kind;
  response.status = 0;
  if (end.kind == Kind::stopped) return;
  response.failure = printable(end.cause);
  response.may_pass = end.kind != Kind::untrusted && end.kind != Kind::hopeless;
  response.stalled = end.kind == Kind::stalled;
  response.never_reached = end.kind == Kind::unreachable && !known_servers.has(exchange.origin);
  if (response.stalled && end.cause.empty()) {
    response.failure = fmt::format("the connection stalled for {:g} s",
                                   std::chrono::duration<double>(exchange.stall_limit).count());
  } else if (end.kind == Kind::untrusted) {
    response.failure = fmt::format(
        "the server's certificate is not trusted ({}); {}", response.failure,
        exchange.trust.file.empty()
            ? "if it has an authority of its own, name that certificate in SSL_CERT_FILE"
            : "it was checked against " + printable(exchange.trust.file));
  }
}

}  // namespace

std::string_view Response::header(std::string_view name) const {
  const std::string wanted = lowercase(name);
  for (const auto& [each, value] : headers)
    if (each == wanted) return value;
  return {};
}

Response send(const Request& request) {
  throw_if_job_cancelled();
  const Exchange exchange = exchange_for(request);
  if (exchange.origin.empty()) {
    Response refused;
    refused.failure = "this is not a well-formed URL of HTTP or HTTPS";
    return refused;
  }
  Job* job = job_context().job.get();
  if (job != nullptr) ++job->requests;
  Receiver receiver(request);
  ExchangeEnd end = network().exchange(exchange, receiver);
  if (job != nullptr) job->bytes_written += end.bytes_sent;
  if (receiver.has_headers()) {
    known_servers.add(exchange.origin);
  } else if (end.kind == ExchangeEnd::Kind::answered) {
    end = {ExchangeEnd::Kind::broken, "the answer broke off in its headers"};
  }
  Response response = receiver.finish();
  // An answer that has come is given even so, since it may tell of a commit.
  if (end.kind == ExchangeEnd::Kind::answered) return response;
  throw_if_job_cancelled();
  note_failure(response, end, exchange);
  return response;
}

}  // namespace ckpt::http

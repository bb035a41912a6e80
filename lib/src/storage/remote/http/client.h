#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace ckpt::http {

using Headers = std::vector<std::pair<std::string, std::string>>;

struct Response {
  /// 0 if no whole answer came. `failure` then says why, and the headers are those that did come.
  int status = 0;
  Headers headers;   ///< The names are in lower case.
  std::string body;  ///< Empty if a sink took it.
  std::string failure;
  /// Whether that failure may pass, as a reset or a stall may and a bad certificate does not.
  bool may_pass = false;
  bool stalled = false;
  /// No connection was made, and this process has never had an answer from that server.
  bool never_reached = false;

  /// Empty if it is absent.
  std::string_view header(std::string_view name) const;
};

using BodySink = std::function<void(std::span<const std::byte>)>;

struct Request {
  std::string method = "GET";
  std::string url = {};  ///< Sent exactly as it is.
  Headers headers = {};
  std::span<const std::byte> body = {};
  /// Called once the status and headers have come. If it gives a sink, that takes the body. What
  /// either throws ends the request and is passed on.
  std::function<BodySink(const Response&)> sink_for = {};
  /// Of a body that no sink takes. A longer one is a failure that does not pass.
  std::size_t body_limit = std::size_t{16} << 20;
  std::string ca_file = {};  ///< Instead of the usual certificates.
  bool use_proxy = true;
  std::chrono::milliseconds time_limit{0};  ///< For all of it. 0: only stalls are timed.
  /// How much longer than usual the server may stay silent, as while it copies an object.
  std::chrono::milliseconds time_to_think{0};
};

/// One attempt, on a kept connection, which follows no redirect. It is counted for the thread's
/// job, and throws soon after that is cancelled.
Response send(const Request& request);

}  // namespace ckpt::http

#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// What the network module offers. A change to anything here needs a new number in its entry point.

namespace ckpt::http {

/// Where the certificates are that a server's must lead to. With neither, the machine's are used.
struct Trust {
  std::string file;
  std::string folder;

  bool operator==(const Trust&) const = default;
};

struct Exchange {
  std::string method;
  std::string url;
  std::string origin;  ///< Chooses among the kept connections.
  std::vector<std::string> header_lines;
  std::span<const std::byte> body;
  Trust trust;
  bool use_proxy = true;
  std::chrono::milliseconds connect_limit{0};
  std::chrono::milliseconds stall_limit{0};
  std::chrono::milliseconds time_limit{0};
};

/// Each call returns whether to go on.
class Listener {
 public:
  virtual bool take_header_line(int status, std::string_view line) noexcept = 0;
  virtual bool take_body(std::span<const std::byte> bytes) noexcept = 0;
  /// Asked twenty times a second.
  virtual bool is_waiting() noexcept = 0;

 protected:
  ~Listener() = default;
};

struct ExchangeEnd {
  enum class Kind { answered, stopped, unreachable, stalled, broken, untrusted, hopeless };

  Kind kind = Kind::answered;
  std::string cause = {};
  std::uint64_t bytes_sent = 0;
};

struct UrlParts {
  std::string whole;
  std::string scheme;  ///< In lower case.
  std::string host;
  std::string port;  ///< The scheme's own, if the URL has none.
  std::string path;
};

class XmlListener {
 public:
  /// Returns whether to go on.
  virtual bool open(std::string_view name) noexcept = 0;
  virtual void add_text(std::string_view text) noexcept = 0;
  virtual void close() noexcept = 0;

 protected:
  ~XmlListener() = default;
};

class Network {
 public:
  virtual ExchangeEnd exchange(const Exchange& exchange, Listener& listener) const = 0;

  /// Of `reference` as seen from `url`, or of `url` itself if that is empty.
  virtual std::optional<UrlParts> split_url(const std::string& url,
                                            const std::string& reference) const = 0;
  virtual std::string escape(const std::string& text) const = 0;
  virtual std::string unescape(const std::string& text) const = 0;
  /// Seconds since 1970, or -1.
  virtual std::int64_t parse_date(const std::string& text) const = 0;

  // These two are empty if OpenSSL refuses.
  virtual std::string sha256(std::string_view bytes) const = 0;
  virtual std::string hmac_sha256(std::string_view key, std::string_view bytes) const = 0;
  virtual std::string base64(std::string_view bytes) const = 0;

  /// Whether it is well formed, and has no document type.
  virtual bool parse_xml(std::string_view text, XmlListener& listener) const = 0;

 protected:
  ~Network() = default;
};

constexpr const char* kOpenNetwork = "ckpt_open_network_1";

}  // namespace ckpt::http

/// Null if its libraries cannot be set up.
extern "C" const ckpt::http::Network* ckpt_open_network_1();

#include "storage/remote/http/module/transfer.h"

#include <pthread.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <new>

#include "storage/remote/http/module/certificates.h"
#include "storage/remote/http/module/connections.h"
#include "storage/remote/http/module/fork_gate.h"

namespace ckpt::http {
namespace {

using EndKind = ExchangeEnd::Kind;

// Few system calls, and yet the bytes stay in a core's cache until they are copied on.
constexpr long kSocketBufferSize = 256 << 10;
constexpr int kPollMilliseconds = 50;

/// Before 7.87, libcurl lets OpenSSL write to a socket that may be closed. What the signal does is
/// the program's own affair, so it is only held back, and in this thread.
class NoBrokenPipeSignal {
 public:
  NoBrokenPipeSignal() {
    sigemptyset(&pipe_);
    sigaddset(&pipe_, SIGPIPE);
    sigset_t before;
    ::pthread_sigmask(SIG_BLOCK, &pipe_, &before);
    was_blocked_ = sigismember(&before, SIGPIPE) == 1;
  }
  NoBrokenPipeSignal(const NoBrokenPipeSignal&) = delete;
  NoBrokenPipeSignal& operator=(const NoBrokenPipeSignal&) = delete;
  ~NoBrokenPipeSignal() {
    if (was_blocked_) return;
    const timespec at_once{};
    ::sigtimedwait(&pipe_, nullptr, &at_once);
    ::pthread_sigmask(SIG_UNBLOCK, &pipe_, nullptr);
  }

 private:
  sigset_t pipe_{};
  bool was_blocked_;
};

curl_socket_t open_private_socket(void* /*unused*/, curlsocktype /*purpose*/, curl_sockaddr* to) {
  return ::socket(to->family, to->socktype | SOCK_CLOEXEC, to->protocol);
}

EndKind kind_of_failure(CURLcode code, bool connected) {
  switch (code) {
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_SSL_CONNECT_ERROR: return EndKind::unreachable;
    case CURLE_OPERATION_TIMEDOUT: return connected ? EndKind::stalled : EndKind::unreachable;
    case CURLE_PARTIAL_FILE:
    case CURLE_GOT_NOTHING:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_SEND_FAIL_REWIND: return connected ? EndKind::broken : EndKind::unreachable;
    case CURLE_PEER_FAILED_VERIFICATION: return EndKind::untrusted;
    default: return EndKind::hopeless;
  }
}

class CurlTransfer {
 public:
  CurlTransfer(Connection& connection, const Exchange& exchange, Listener& listener)
      : multi_(connection.multi), easy_(connection.easy), exchange_(exchange), listener_(listener) {
    const ForkGate gate;
    set_request();
    set_transport();
    set_callbacks();
    curl_multi_add_handle(multi_, easy_);
  }
  CurlTransfer(const CurlTransfer&) = delete;
  CurlTransfer& operator=(const CurlTransfer&) = delete;
  ~CurlTransfer() {
    const ForkGate gate;
    curl_multi_remove_handle(multi_, easy_);
    curl_easy_reset(easy_);
  }

  ExchangeEnd run() {
    ExchangeEnd end = wait_for_end();
    end.bytes_sent = bytes_sent();
    return end;
  }

 private:
  template <class T>
  void set(CURLoption option, T value) {
    curl_easy_setopt(easy_, option, value);
  }

  template <class T>
  T get(CURLINFO what) const {
    T value{};
    curl_easy_getinfo(easy_, what, &value);
    return value;
  }

  void add_header(const char* line) {
    curl_slist* first = curl_slist_append(headers_.get(), line);
    if (first == nullptr) throw std::bad_alloc();
    if (!headers_) headers_.reset(first);
  }

  void set_request() {
    const std::string& method = exchange_.method;
    set(CURLOPT_URL, exchange_.url.c_str());
    set(CURLOPT_PATH_AS_IS, 1L);
    if (method == "HEAD") set(CURLOPT_NOBODY, 1L);
    if (method == "PUT" || method == "POST" || !exchange_.body.empty()) {
      set(CURLOPT_UPLOAD, 1L);
      set(CURLOPT_INFILESIZE_LARGE, static_cast<curl_off_t>(exchange_.body.size()));
    }
    set(CURLOPT_CUSTOMREQUEST, method.c_str());
    for (const std::string& line : exchange_.header_lines) add_header(line.c_str());
    // Asking for leave to send a body costs a round trip.
    add_header("Expect:");
    set(CURLOPT_HTTPHEADER, headers_.get());
  }

  void set_transport() {
    set(CURLOPT_HTTP_VERSION, static_cast<long>(CURL_HTTP_VERSION_1_1));
    set(CURLOPT_SSLVERSION, static_cast<long>(CURL_SSLVERSION_TLSv1_2));
    set(CURLOPT_NOSIGNAL, 1L);
#if LIBCURL_VERSION_NUM >= 0x075700
    // Otherwise giving up waits for the name server.
    set(CURLOPT_QUICK_EXIT, 1L);
#endif
    set(CURLOPT_TCP_KEEPALIVE, 1L);
    set(CURLOPT_BUFFERSIZE, kSocketBufferSize);
    set(CURLOPT_UPLOAD_BUFFERSIZE, kSocketBufferSize);
    set(CURLOPT_CONNECTTIMEOUT_MS, static_cast<long>(exchange_.connect_limit.count()));
    set(CURLOPT_TIMEOUT_MS, static_cast<long>(exchange_.time_limit.count()));
    set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    if (!exchange_.use_proxy) set(CURLOPT_PROXY, "");
    verify_with(easy_, exchange_.trust);
  }

  void set_callbacks() {
    set(CURLOPT_ERRORBUFFER, cause_.data());
    set(CURLOPT_OPENSOCKETFUNCTION, &open_private_socket);
    set(CURLOPT_HEADERFUNCTION, &on_header);
    set(CURLOPT_WRITEFUNCTION, &on_body);
    set(CURLOPT_READFUNCTION, &on_read);
    set(CURLOPT_SEEKFUNCTION, &on_seek);
    for (const CURLoption option :
         {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_READDATA, CURLOPT_SEEKDATA})
      set(option, this);
  }

  static std::size_t on_header(char* line, std::size_t /*one*/, std::size_t size, void* transfer) {
    auto& self = *static_cast<CurlTransfer*>(transfer);
    const auto status = static_cast<int>(self.get<long>(CURLINFO_RESPONSE_CODE));
    return self.note_received(size, self.listener_.take_header_line(status, {line, size}));
  }

  static std::size_t on_body(char* bytes, std::size_t /*one*/, std::size_t size, void* transfer) {
    auto& self = *static_cast<CurlTransfer*>(transfer);
    return self.note_received(size,
                              self.listener_.take_body(std::as_bytes(std::span(bytes, size))));
  }

  static std::size_t on_read(char* out, std::size_t /*one*/, std::size_t room, void* transfer) {
    auto& self = *static_cast<CurlTransfer*>(transfer);
    const auto rest = self.exchange_.body.subspan(self.position_);
    const std::size_t size = std::min(room, rest.size());
    if (size > 0) std::memcpy(out, rest.data(), size);
    self.position_ += size;
    return size;
  }

  // libcurl starts again by itself if a kept connection turns out to be closed.
  static int on_seek(void* transfer, curl_off_t offset, int origin) {
    if (offset != 0 || origin != SEEK_SET) return CURL_SEEKFUNC_FAIL;
    static_cast<CurlTransfer*>(transfer)->position_ = 0;
    return CURL_SEEKFUNC_OK;
  }

  std::size_t note_received(std::size_t size, bool go_on) {
    received_ += size;
    stopped_ = stopped_ || !go_on;
    return go_on ? size : 0;
  }

  std::uint64_t bytes_sent() const {
    return static_cast<std::uint64_t>(get<curl_off_t>(CURLINFO_SIZE_UPLOAD_T));
  }

  bool is_connected() const {
    return received_ > 0 || get<long>(CURLINFO_REQUEST_SIZE) > 0;
  }

  /// Does what can be done without waiting. Unset until the transfer has ended.
  std::optional<CURLcode> advance() {
    const ForkGate gate;
    int count = 0;
    if (curl_multi_perform(multi_, &count) != CURLM_OK) return CURLE_FAILED_INIT;
    if (const CURLMsg* done = curl_multi_info_read(multi_, &count)) return done->data.result;
    return std::nullopt;
  }

  ExchangeEnd wait_for_end() {
    using Clock = std::chrono::steady_clock;
    Clock::time_point last_moved = Clock::now();
    std::uint64_t moved = 0;
    while (listener_.is_waiting()) {
      if (const std::optional<CURLcode> code = advance()) return end_for(*code);
      const std::uint64_t now_moved = received_ + bytes_sent();
      if (now_moved != moved || !is_connected()) {
        moved = now_moved;
        last_moved = Clock::now();
      } else if (Clock::now() - last_moved > exchange_.stall_limit) {
        return {EndKind::stalled};
      }
      curl_multi_poll(multi_, nullptr, 0, kPollMilliseconds, nullptr);
    }
    return {EndKind::stopped};
  }

  ExchangeEnd end_for(CURLcode code) const {
    if (stopped_) return {EndKind::stopped};
    if (code == CURLE_OK) return {};
    if (code == CURLE_SSL_CACERT_BADFILE)
      return {EndKind::hopeless, "no certificates can be read from " + exchange_.trust.file};
    if (const long status = get<long>(CURLINFO_HTTP_CONNECTCODE); status >= 300) {
      return {status >= 500 ? EndKind::unreachable : EndKind::hopeless,
              "the proxy refused to connect, with HTTP " + std::to_string(status)};
    }
    const std::string_view cause = cause_.data();
    // A complaint about a proxy's address repeats it, password and all.
    if (cause.starts_with("Unsupported proxy"))
      return {EndKind::hopeless, "a proxy variable of the environment holds no usable address"};
    const bool is_safe = !cause.empty() && cause.find('@') == std::string_view::npos;
    return {kind_of_failure(code, is_connected()),
            is_safe ? cause_.data() : curl_easy_strerror(code)};
  }

  CURLM* multi_;
  CURL* easy_;
  const Exchange& exchange_;
  Listener& listener_;
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers_{nullptr,
                                                                       curl_slist_free_all};
  std::array<char, CURL_ERROR_SIZE> cause_{};
  std::size_t position_ = 0;
  std::uint64_t received_ = 0;
  bool stopped_ = false;
};

}  // namespace

ExchangeEnd run_transfer(const Exchange& exchange, Listener& listener) {
  const NoBrokenPipeSignal no_signal;
  std::unique_ptr<Connection> connection = take_connection(exchange);
  if (!connection) return {EndKind::hopeless, "too many files are open, or memory has run out"};
  ExchangeEnd end = CurlTransfer(*connection, exchange, listener).run();
  keep_connection(std::move(connection));
  return end;
}

}  // namespace ckpt::http

#pragma once

#include "storage/remote/http/client.h"

namespace ckpt::http {

/// Whether the same request may well succeed: a failure that may pass, 408, 429, 500, 502, 503,
/// 504.
bool is_transient(const Response& response);

/// By `Retry-After`, or the `RateLimit` of a 429. 0 if it does not say.
std::chrono::seconds wait_asked_by(const Response& response);

/// The waits between the attempts of one request.
class Backoff {
 public:
  static constexpr unsigned kUsualAttempts = 10;

  /// A job that is winding up makes fewer. 0 means the usual number.
  explicit Backoff(unsigned most_attempts = kUsualAttempts);

  /// Waits, as long as the server asks if it does, or returns false if the attempts are used up.
  /// There are fewer after stalls and for a server that was never reached, and all the waits
  /// together take at most six minutes. Throws if the job is cancelled meanwhile. A long wait that
  /// the server asks for is announced on standard error.
  bool wait_after(const Response& failed);
  /// Some bytes did arrive, so the count starts again.
  void note_progress();
  unsigned attempts() const { return attempts_; }
  /// To end a message: how many attempts were made, and when to try again. It may be empty.
  std::string account_of(const Response& last) const;

 private:
  unsigned most_attempts_;
  unsigned attempts_ = 1;
  unsigned stalls_ = 0;
  std::chrono::milliseconds waited_{0};
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace ckpt::http

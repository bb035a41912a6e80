#pragma once

#include "storage/remote/http/client.h"

namespace ckpt::http {

/// Whether the same request may well succeed: a failure that may pass, 408, 429, 500, 502, 503, 504.
bool is_transient(const Response& response);

/// The waits between the attempts of one request.
class Backoff {
 public:
  static constexpr unsigned kUsualAttempts = 10;

  /// A job that is winding up makes fewer.
  explicit Backoff(unsigned most_attempts = kUsualAttempts);

  /// Waits, as long as the server asks if it does, or returns false if the attempts are used up.
  /// Throws if the job is cancelled meanwhile.
  bool wait_after(const Response& failed);
  /// Some bytes did arrive, so the count starts again.
  void note_progress();
  unsigned attempts() const { return attempts_; }

 private:
  unsigned most_attempts_;
  unsigned attempts_ = 1;
};

}  // namespace ckpt::http

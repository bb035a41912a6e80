#include "storage/remote/http/retry.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>

#include "base/entropy.h"
#include "base/text.h"
#include "runtime/job.h"
#include "storage/remote/http/plumbing.h"

namespace ckpt::http {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::milliseconds kLongestOwnWait = 20s;
// The Hub counts requests in windows of five minutes.
constexpr std::chrono::milliseconds kLongestWaiting = 6min;
constexpr unsigned kMostStalls = 4;
constexpr unsigned kAttemptsWhenWindingUp = 3;
// Such a server's address is more likely wrong than down for a moment.
constexpr unsigned kAttemptsIfNeverReached = 4;
constexpr std::chrono::seconds kPatienceIfNeverReached = 5s;

std::chrono::milliseconds random_wait(unsigned attempts, bool is_throttled) {
  const std::chrono::milliseconds first = is_throttled ? 250ms : 100ms;
  const auto most = std::min(first * (1 << std::min(attempts - 1, 10U)), kLongestOwnWait);
  // At least half of it, so that the attempts outlast a restart.
  const auto half = static_cast<std::uint64_t>(most.count() / 2);
  return std::chrono::milliseconds(half + random_number() % half);
}

// Nothing else moves meanwhile, so the program would seem to hang.
void tell_of_long_wait(const Response& failed, std::chrono::seconds asked) {
  using Clock = std::chrono::steady_clock;
  static constinit std::atomic<Clock::time_point> told_until{};
  const Clock::time_point now = Clock::now();
  Clock::time_point until = told_until;
  // Every worker gets the same answer, and one of them speaks.
  if (asked < 10s || now < until || !told_until.compare_exchange_strong(until, now + asked)) return;
  const char* over_progress_bar = ::isatty(STDERR_FILENO) != 0 ? "\r\x1b[K" : "";
  const std::string line = fmt::format("{}ckpt: waiting {} s, as the server asks (HTTP {})\n",
                                       over_progress_bar, asked.count(), failed.status);
  static_cast<void>(std::fputs(line.c_str(), stderr));
}

}  // namespace

bool is_transient(const Response& response) {
  const int status = response.status;
  if (status == 0) return response.may_pass;
  return status == 408 || status == 429 || status == 500 || (status >= 502 && status <= 504);
}

std::chrono::seconds wait_asked_by(const Response& response) {
  const std::string_view after = response.header("retry-after");
  std::optional<std::int64_t> seconds = parse_integer(after);
  if (const auto until = seconds ? std::nullopt : parse_date(after)) {
    // By the server's own clock, if it tells the time.
    const auto here = std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now());
    seconds = (*until - parse_date(response.header("date")).value_or(here)).count();
  }
  if (!seconds && response.status == 429) {
    // As in `"api";r=0;t=55`.
    const std::string_view first_limit = split(response.header("ratelimit"), ',').front();
    for (const std::string_view part : split(first_limit, ';'))
      if (trim(part).starts_with("t=")) seconds = parse_integer(trim(part).substr(2));
  }
  return std::chrono::seconds(std::clamp<std::int64_t>(seconds.value_or(0), 0, 365L * 86'400));
}

Backoff::Backoff(unsigned most_attempts)
    : most_attempts_(most_attempts == 0 ? kUsualAttempts : most_attempts) {}

bool Backoff::wait_after(const Response& failed) {
  const bool winding_up = job_context().winding_up;
  if (attempts_ >= most_attempts_ || (winding_up && attempts_ >= kAttemptsWhenWindingUp))
    return false;
  if (failed.stalled && (++stalls_ >= kMostStalls || winding_up)) return false;
  if (failed.never_reached && (attempts_ >= kAttemptsIfNeverReached ||
                               std::chrono::steady_clock::now() - start_ > kPatienceIfNeverReached))
    return false;

  std::chrono::milliseconds wait =
      random_wait(attempts_, failed.status == 429 || failed.status == 503);
  if (!winding_up) {
    const std::chrono::seconds asked = wait_asked_by(failed);
    wait += asked;
    if (waited_ + wait > kLongestWaiting) return false;
    tell_of_long_wait(failed, asked);
  }
  sleep_in_job(wait);
  waited_ += wait;
  ++attempts_;
  return true;
}

std::string Backoff::account_of(const Response& last) const {
  std::string text = attempts_ > 1 ? fmt::format(" (after {} attempts)", attempts_) : "";
  if (const std::chrono::seconds asked = wait_asked_by(last); is_transient(last) && asked > 0s)
    text += fmt::format("; the server says to try again in {} s", asked.count());
  return text;
}

void Backoff::note_progress() {
  *this = Backoff(most_attempts_);
}

}  // namespace ckpt::http

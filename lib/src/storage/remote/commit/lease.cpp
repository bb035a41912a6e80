#include "storage/remote/commit/lease.h"

#include <condition_variable>
#include <ctime>
#include <thread>

#include "base/bytes.h"
#include "base/entropy.h"
#include "base/error.h"
#include "runtime/job.h"
#include "storage/remote/commit/objects.h"
#include "storage/remote/commit/writer_id.h"

namespace ckpt {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kRenewEvery{2'000};
// The holder relies on it for half as long as others respect it. The other half is for a request
// that is on its way.
constexpr milliseconds kReliedOnFor{5'000};
constexpr milliseconds kRespectedFor{10'000};

// Unlike `steady_clock`, this goes on while the machine is suspended.
milliseconds time_since_boot() {
  timespec now{};
  ::clock_gettime(CLOCK_BOOTTIME, &now);
  return milliseconds(now.tv_sec * 1000 + now.tv_nsec / 1'000'000);
}

}  // namespace

struct Lease::State {
  State(BucketPtr store, std::string lease_key)
      : bucket(std::move(store)), key(std::move(lease_key)) {}

  bool write(const Condition& condition) {
    const milliseconds sent = time_since_boot();
    // New bytes each time, since a version is a digest of them.
    const std::string text = fmt::format("ckpt-lock 1\n{:016x}\n", random_number());
    const std::optional<std::string> written = bucket->put(key, bytes_of(text), holder, condition);
    if (!written) return false;
    version = *written;
    renewed = sent;
    return true;
  }

  bool is_fresh() const { return time_since_boot() - renewed.load() < kReliedOnFor; }

  bool acquire() {
    if (write(Condition::absent())) return true;
    const std::optional<ObjectStatus> other = bucket->status(key);
    if (!other) return write(Condition::absent());
    if (other->info.version != version) {
      version = other->info.version;
      first_seen = time_since_boot();
    }
    const bool is_stale = other->age > kRespectedFor ||
                          time_since_boot() - first_seen > kRespectedFor ||
                          writer_has_died(other->writer);
    return is_stale && write(Condition::is(version));
  }

  void renew() {
    const std::lock_guard lock(renewing);
    if (is_lost || (is_fresh() && write(Condition::is(version)))) return;
    // Some stores ignore the condition if nothing is there, as after another holder has been and
    // gone. And a renewal whose answer was lost has left a version that we do not know.
    const std::optional<ObjectStatus> now = bucket->status(key);
    is_lost = !now || now->writer != holder || !write(Condition::is(now->info.version));
  }

  void keep_renewing(const JobContext& context) {
    const JobScope own(context);
    std::unique_lock lock(waiting);
    while (!woken.wait_for(lock, kRenewEvery, [&] { return is_ending; })) {
      lock.unlock();
      as_far_as_possible([&] { renew(); });
      lock.lock();
    }
  }

  BucketPtr bucket;
  std::string key;
  std::string holder = new_writer_id();
  std::string version;         // Until it is acquired, that of the other holder.
  milliseconds first_seen{0};  // Of the other holder's version.
  std::atomic<milliseconds> renewed;
  std::atomic<bool> is_lost = false;
  std::mutex renewing;
  std::mutex waiting;
  std::condition_variable woken;
  bool is_ending = false;
  std::thread renewer;
};

Lease::Lease(std::unique_ptr<State> state) : state_(std::move(state)) {
  state_->renewer = std::thread(&State::keep_renewing, state_.get(), JobContext{job_context().job});
}

std::unique_ptr<Lease> Lease::take(BucketPtr bucket, std::string key) {
  auto state = std::make_unique<State>(std::move(bucket), std::move(key));
  for (std::uint64_t wait = 20; !state->acquire(); wait = std::min<std::uint64_t>(2 * wait, 500))
    sleep_in_job(milliseconds(wait + random_number() % wait));
  return std::unique_ptr<Lease>(new Lease(std::move(state)));
}

std::unique_ptr<Lease> Lease::try_take(BucketPtr bucket, std::string key) {
  auto state = std::make_unique<State>(std::move(bucket), std::move(key));
  return std::unique_ptr<Lease>(state->acquire() ? new Lease(std::move(state)) : nullptr);
}

Lease::~Lease() {
  {
    const std::lock_guard lock(state_->waiting);
    state_->is_ending = true;
  }
  state_->woken.notify_all();
  state_->renewer.join();
  // If this fails, the lease runs out.
  as_far_as_possible([&] { guard([&] { state_->bucket->remove({&state_->key, 1}); }); });
}

void Lease::require_held() {
  if (!state_->is_fresh()) {
    JobContext unguarded = job_context();
    unguarded.after_sleep = nullptr;
    const JobScope scope(std::move(unguarded));
    // A slow renewal counts from when it was sent.
    for (int attempt = 0; attempt < 3 && !state_->is_lost && !state_->is_fresh(); ++attempt)
      state_->renew();
  }
  if (state_->is_lost || !state_->is_fresh()) {
    fail_at(ErrorKind::io,
            "this lock could not be renewed in time, so another save may have taken over",
            state_->bucket->url_of(state_->key));
  }
}

void Lease::guard(const std::function<void()>& requests) {
  const std::function<void()> check = [&] { require_held(); };
  check();
  JobContext guarded = job_context();
  guarded.after_sleep = &check;
  const JobScope scope(std::move(guarded));
  requests();
}

}  // namespace ckpt

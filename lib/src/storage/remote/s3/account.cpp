#include "storage/remote/s3/account.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>

#include "base/error.h"
#include "base/immortal.h"
#include "runtime/job.h"
#include "storage/remote/s3/credentials/chain.h"
#include "storage/remote/s3/timestamps.h"

namespace ckpt::s3 {
namespace {

struct Accounts {
  std::mutex mutex;  // Guards the members of every account too, and is never held for long.
  std::shared_ptr<Account> latest;
};

constinit Immortal<Accounts> accounts;

// A child must not inherit the mutex from a thread that it does not have.
[[maybe_unused]] const int account_fork_handlers =
    ::pthread_atfork([] { accounts->mutex.lock(); }, [] { accounts->mutex.unlock(); },
                     [] { accounts->mutex.unlock(); });

constexpr WallTime kAtOnce{};

// 15 minutes ahead, or halfway for keys that have less than twice that left.
WallTime renewal_time(const AccessKeys& keys) {
  using namespace std::chrono_literals;
  if (!keys.expiry) return WallTime::max();
  const WallTime now = wall_time_now();
  return std::max({*keys.expiry - 15min, now + (*keys.expiry - now) / 2, now + 1s});
}

bool is_unexpired(const std::optional<AccessKeys>& keys) {
  return keys && (!keys->expiry || wall_time_now() < *keys->expiry);
}

}  // namespace

std::shared_ptr<Account> Account::current() {
  const auto look = [] {
    Configuration configuration = Configuration::of_process();
    const std::lock_guard lock(accounts->mutex);
    if (!accounts->latest || accounts->latest->configuration_ != configuration)
      accounts->latest = std::make_shared<Account>(std::move(configuration));
    return accounts->latest;
  };
  const std::shared_ptr<Job>& job = job_context().job;
  return job ? job->once<Account>("s3 account", look) : look();
}

Account::Account(Configuration configuration)
    : configuration_(std::move(configuration)), settings_(configuration_, "s3") {}

AccessKeys Account::keys() {
  std::unique_lock lock(accounts->mutex);
  const std::shared_ptr<const Error> earlier_failure = last_failure_;
  while (!keys_ || wall_time_now() >= renew_at_) {
    const bool is_under_way = renewing_process_ == ::getpid();
    const bool still_serve = is_unexpired(keys_) && renew_at_ != kAtOnce;
    if (still_serve && (is_under_way || job_context().winding_up)) break;
    if (last_failure_ != earlier_failure) throw Error(*last_failure_);
    if (!is_under_way) {
      renew_keys(lock);
      break;
    }
    lock.unlock();
    sleep_in_job(std::chrono::milliseconds(5));
    lock.lock();
  }
  return *keys_;
}

void Account::renew_keys(std::unique_lock<std::mutex>& lock) {
  const std::optional<AccessKeys> old = keys_;
  renewing_process_ = ::getpid();
  lock.unlock();
  const auto finish = [&] {
    lock.lock();
    renewing_process_ = 0;
  };
  AccessKeys found;
  try {
    found = keys_after(old);
  } catch (const Error& error) {
    finish();
    if (!job_is_cancelled()) last_failure_ = std::make_shared<const Error>(error);
    throw;
  } catch (...) {
    finish();
    throw;
  }
  finish();
  found_at_ = wall_time_now();
  renew_at_ = renewal_time(found);
  keys_ = std::move(found);
}

AccessKeys Account::keys_after(const std::optional<AccessKeys>& old) const {
  if (!old) return find_keys(configuration_);
  try {
    // Some tools keep fresh keys in the credentials file.
    AccessKeys found = find_keys(configuration_.reread());
    if (found.id.empty() && !old->id.empty())
      fail(ErrorKind::io, "the keys from {} have expired, and it gives no new ones", old->origin);
    return found;
  } catch (const Error&) {
    if (!is_unexpired(old) || job_is_cancelled()) throw;
    return *old;
  }
}

bool Account::replace_keys(const AccessKeys& refused) {
  const auto is_refused = [&](const AccessKeys& other) {
    return other.id == refused.id && other.token == refused.token;
  };
  {
    const std::lock_guard lock(accounts->mutex);
    // The search that finds none is slow, since it waits for the metadata service.
    if (refused.id.empty() && wall_time_now() < found_at_ + std::chrono::minutes(1)) return false;
    if (keys_ && is_refused(*keys_)) renew_at_ = kAtOnce;
  }
  return !is_refused(keys());
}

BucketFacts& Account::facts_of(const std::string& bucket) {
  const std::lock_guard lock(accounts->mutex);
  return facts_[bucket];
}

std::string Account::region_of(const std::string& bucket) const {
  const std::lock_guard lock(accounts->mutex);
  const auto found = regions_.find(bucket);
  return found != regions_.end() ? found->second : settings_.endpoints.usual_region().value;
}

void Account::set_region(const std::string& bucket, const std::string& region) {
  const std::lock_guard lock(accounts->mutex);
  regions_[bucket] = region;
}

}  // namespace ckpt::s3

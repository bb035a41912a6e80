#include "storage/local/descriptor_pool.h"

#include <pthread.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>

#include "base/immortal.h"

namespace ckpt {
namespace {

struct Pool {
  std::atomic<std::size_t> held = 0;
  std::atomic<std::size_t> share = 0;
  std::mutex mutex;
  std::array<SharedDescriptor, 48> recent;
  std::size_t next = 0;
};

constinit Immortal<Pool> pool;

// A child must not inherit the mutex from a thread that it does not have.
[[maybe_unused]] const int fork_handlers = ::pthread_atfork(
    [] { pool->mutex.lock(); }, [] { pool->mutex.unlock(); }, [] { pool->mutex.unlock(); });

std::size_t share_of_limit() {
  constexpr rlim_t kLeftAlone = 128;
  constexpr rlim_t kMost = 768;  // The program may use `select`, which takes numbers below 1024.
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return std::min((std::max(limit.rlim_cur, kLeftAlone) - kLeftAlone) / 3, kMost);
}

bool may_hold(std::size_t position) {
  constexpr std::size_t kFirstFew = 4;
  if (position < kFirstFew) pool->share = share_of_limit();
  return pool->held < (position < kFirstFew ? pool->share.load() : pool->share / 4 * 3);
}

}  // namespace

PooledDescriptor::PooledDescriptor(Descriptor opened, std::size_t position) {
  if (may_hold(position)) {
    held_ = std::make_shared<const Descriptor>(std::move(opened));
    ++pool->held;
  } else {
    renew(std::move(opened));
  }
}

PooledDescriptor::~PooledDescriptor() {
  if (held_) {
    --pool->held;
  } else if (const SharedDescriptor open = get()) {
    const std::lock_guard lock(pool->mutex);
    std::replace(pool->recent.begin(), pool->recent.end(), open, SharedDescriptor());
  }
}

SharedDescriptor PooledDescriptor::get() const {
  if (held_) return held_;
  const std::lock_guard lock(pool->mutex);
  return lent_.lock();
}

SharedDescriptor PooledDescriptor::renew(Descriptor reopened) {
  auto shared = std::make_shared<const Descriptor>(std::move(reopened));
  SharedDescriptor oldest = shared;  // Closed after the mutex is let go.
  const std::lock_guard lock(pool->mutex);
  if (SharedDescriptor other_threads = lent_.lock()) return other_threads;
  lent_ = shared;
  pool->recent[pool->next++ % pool->recent.size()].swap(oldest);
  return shared;
}

}  // namespace ckpt

#include "storage/local/file_lock.h"

#include <sys/file.h>

#include <cerrno>
#include <system_error>

#include "runtime/workers.h"
#include "storage/local/file_system.h"

namespace ckpt {

FileLock::~FileLock() {
  // Closing would not do: a child that was forked meanwhile shares the lock.
  if (is_open()) retrying([&] { return ::flock(file_.number(), LOCK_UN); });
}

Locked FileLock::take(Mode mode, const Runtime& runtime) {
  return request(mode == Mode::shared ? LOCK_SH : LOCK_EX, runtime);
}

Locked FileLock::try_take(Mode mode) {
  return request((mode == Mode::shared ? LOCK_SH : LOCK_EX) | LOCK_NB, {});
}

Locked FileLock::request(int operation, const Runtime& runtime) {
  while (file_system().lock(file_.number(), operation) != 0) {
    error_number_ = errno;
    if (error_number_ == EWOULDBLOCK && (operation & LOCK_NB) != 0) return Locked::busy;
    if (error_number_ != EINTR) return Locked::unavailable;
    throw_if_cancelled(runtime);
  }
  return Locked::yes;
}

std::string FileLock::problem() const {
  return std::generic_category().message(error_number_);
}

}  // namespace ckpt

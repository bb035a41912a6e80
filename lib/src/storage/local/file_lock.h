#pragma once

#include <string>

#include "ckpt/runtime.h"
#include "storage/local/descriptor.h"

namespace ckpt {

enum class Locked { yes, busy, unavailable };

/// A lock that ends with this object or its process. To reach the other clients of NFS or Lustre,
/// it must be on a file and not a folder, and an exclusive one needs that file open for writing.
class FileLock {
 public:
  enum class Mode { shared, exclusive };

  FileLock() = default;
  explicit FileLock(Descriptor file) : file_(std::move(file)) {}
  FileLock(FileLock&&) noexcept = default;
  FileLock& operator=(FileLock&&) noexcept = default;
  ~FileLock();

  bool is_open() const { return file_.is_open(); }
  /// Waits, and so is never `busy`. Throws if a signal has cancelled `runtime`.
  Locked take(Mode mode, const Runtime& runtime = {});
  Locked try_take(Mode mode);
  /// Why it was `unavailable`.
  std::string problem() const;
  /// False on FUSE, where a lock usually binds this machine alone.
  bool reaches_other_machines() const { return !file_.is_fuse(); }

 private:
  Locked request(int operation, const Runtime& runtime);

  Descriptor file_;
  int error_number_ = 0;
};

}  // namespace ckpt

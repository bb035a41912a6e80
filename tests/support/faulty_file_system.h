#pragma once

#include <fcntl.h>

#include <cerrno>
#include <cstdio>
#include <functional>
#include <set>
#include <string_view>

#include "storage/local/commit/journal.h"
#include "storage/local/file_status.h"
#include "storage/local/file_system.h"

namespace ckpt::test {

/// What a file system can rename.
enum class Renames {
  all,
  without_flags,  ///< As NFS.
  new_folders,    ///< As an overlay, with what was there at first in its lower layer.
  files_only,     ///< As a bucket.
};

/// Asks `fault` before each call that changes the disk. A result other than 0 is the call's errno.
class FaultyFileSystem : public FileSystem {
 public:
  using Fault = std::function<int(std::string_view operation)>;

  explicit FaultyFileSystem(Fault fault, Renames renames = Renames::all)
      : fault_(std::move(fault)), renames_(renames), override_(*this) {}

  int open(const std::string& path, int flags) override {
    return (flags & O_CREAT) != 0 && fails("create") ? -1 : FileSystem::open(path, flags);
  }
  ssize_t write_at(int descriptor, std::span<const std::byte> data, std::uint64_t offset) override {
    if (fails((fcntl(descriptor, F_GETFL) & O_DIRECT) != 0 ? "direct write" : "write")) return -1;
    return FileSystem::write_at(
        descriptor, fails("whole write") ? data.first((data.size() + 1) / 2) : data, offset);
  }
  int allocate(int descriptor, ByteRange range) override {
    return fails("allocate") ? -1 : FileSystem::allocate(descriptor, range);
  }
  int truncate(int descriptor, std::uint64_t size) override {
    return fails("truncate") ? -1 : FileSystem::truncate(descriptor, size);
  }
  // The tests pull no plugs, so a real flush would only slow them.
  int flush(int /*descriptor*/) override { return fails("flush") ? -1 : 0; }
  int flush_file_system(int /*descriptor*/) override { return fails("flush all") ? -1 : 0; }
  int make_folder(const std::string& path) override {
    return fails("make folder") ? -1 : FileSystem::make_folder(path);
  }
  int rename(const std::string& from, const std::string& to, unsigned flags) override {
    if (const int refusal = refusal_of(from, to, flags)) {
      errno = refusal;
      return -1;
    }
    if (fails(flags != 0 ? "special rename" : "rename")) return -1;
    const int result = FileSystem::rename(from, to, flags);
    if (result == 0 && renames_ == Renames::new_folders) renamed_to_.insert(to);
    return result;
  }
  int remove(const std::string& path) override {
    return fails("remove") ? -1 : FileSystem::remove(path);
  }

 private:
  int refusal_of(const std::string& from, const std::string& to, unsigned flags) const {
    if (renames_ == Renames::all) return 0;
    if (renames_ == Renames::new_folders) {
      const auto is_lower = [&](const std::string& path) {
        return is_real_folder(path) && !renamed_to_.contains(path) &&
               path.find(kStagingPrefix) == std::string::npos;
      };
      return is_lower(from) || ((flags & RENAME_EXCHANGE) != 0 && is_lower(to)) ? EXDEV : 0;
    }
    if (flags != 0) return EINVAL;
    return renames_ == Renames::files_only && is_real_folder(from) ? ENOTSUP : 0;
  }

  bool fails(std::string_view operation) const {
    const int number = fault_(operation);
    if (number != 0) errno = number;
    return number != 0;
  }

  Fault fault_;
  Renames renames_;
  std::set<std::string> renamed_to_;
  FileSystemOverride override_;
};

}  // namespace ckpt::test

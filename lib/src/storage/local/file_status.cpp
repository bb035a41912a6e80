#include "storage/local/file_status.h"

#include <climits>
#include <cstdlib>
#include <ctime>
#include <filesystem>

#include "base/error.h"
#include "storage/local/file_system.h"
#include "storage/path.h"

namespace ckpt {
namespace {

template <class Call>
std::optional<FileStatus> look_up(const std::string& path, Call&& call) {
  FileStatus status{};
  if (retrying([&] { return call(&status); }) == 0) return status;
  if (errno == ENOENT || errno == ENOTDIR || errno == ENAMETOOLONG) return std::nullopt;
  fail_system("look at it", path, errno);
}

std::uint64_t nanoseconds(const timespec& time) {
  return static_cast<std::uint64_t>(time.tv_sec) * 1'000'000'000 +
         static_cast<std::uint64_t>(time.tv_nsec);
}

bool is_this_tick(const timespec& time) {
  timespec now{};
  ::clock_gettime(CLOCK_REALTIME_COARSE, &now);
  if (time.tv_nsec == 0) now.tv_nsec = 0;  // This file system keeps whole seconds.
  return nanoseconds(time) >= nanoseconds(now);
}

}  // namespace

std::optional<FileStatus> status_of(const std::string& path) {
  return look_up(path, [&](FileStatus* status) { return ::stat(path.c_str(), status); });
}

std::optional<FileStatus> status_of_entry(const std::string& path) {
  return look_up(path, [&](FileStatus* status) { return ::lstat(path.c_str(), status); });
}

FileStatus status_of(const Descriptor& file) {
  FileStatus status{};
  if (retrying([&] { return ::fstat(file.number(), &status); }) != 0)
    fail_system("look at it", file.label(), errno);
  return status;
}

std::string real_path(const std::string& path) {
  char real[PATH_MAX];
  if (retrying([&] { return ::realpath(path.c_str(), real) != nullptr ? 0 : -1; }) == 0)
    return real;
  if ((errno != ENOENT && errno != ENOTDIR) || path == ".") fail_system("look at it", path, errno);
  const std::filesystem::path above = real_path(parent_of(path));
  return without_trailing_slashes((above / base_name(path)).lexically_normal().native());
}

bool is_real_folder(const std::string& path) {
  const auto status = status_of_entry(path);
  return status && S_ISDIR(status->st_mode);
}

FileVersion::FileVersion(const FileStatus& status)
    : size_(static_cast<std::uint64_t>(status.st_size)),
      modified_(nanoseconds(status.st_mtim)),
      changed_(nanoseconds(status.st_ctim)),
      inode_(status.st_ino),
      attributes_(status.st_nlink),
      was_fresh_(is_this_tick(status.st_ctim)) {
  for (const std::uint64_t part : {status.st_mode, status.st_uid, status.st_gid})
    attributes_ = attributes_ * 1'000'003 + part;
}

bool FileVersion::is_found_in(const FileStatus& status) const {
  const FileVersion now(status);
  if (!has_same_data(now)) return false;
  // Inode numbers do not last on overlays and object mounts, so they count only where times fail.
  if (changed_ == now.changed_) return !was_fresh_ || inode_ == now.inode_;
  return inode_ == now.inode_ && attributes_ != now.attributes_;
}

bool FileVersion::is_overwritten(const Descriptor& file, const std::string& path) const {
  const FileVersion now(status_of(file));
  if (!has_same_data(now)) return true;
  if (changed_ == now.changed_ || attributes_ != now.attributes_ || !file.is_local()) return false;
  // Either it was renamed, or its writer put the time back, as `cp -p` does.
  const auto named = status_of(path);
  return named && named->st_ino == now.inode_;
}

}  // namespace ckpt

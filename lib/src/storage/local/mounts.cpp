#include "storage/local/mounts.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include <fstream>

#include "base/error.h"
#include "base/text.h"
#include "storage/local/file_status.h"
#include "storage/local/file_system.h"

namespace ckpt {

bool is_mount_point(const std::string& path) {
  constexpr std::uint64_t kMountRoot = 0x2000;  // STATX_ATTR_MOUNT_ROOT, since Linux 5.8.
  struct statx own {};
  if (retrying([&] { return ::statx(AT_FDCWD, path.c_str(), AT_SYMLINK_NOFOLLOW, 0, &own); }) != 0)
    return false;
  if ((own.stx_attributes_mask & kMountRoot) != 0) return (own.stx_attributes & kMountRoot) != 0;
  // An older kernel shows only a folder that is on another file system than its parent.
  FileStatus parent{};
  return S_ISDIR(own.stx_mode) && ::stat((path + "/..").c_str(), &parent) == 0 &&
         parent.st_dev != makedev(own.stx_dev_major, own.stx_dev_minor);
}

std::string object_mount_at(const std::string& folder) {
  struct statfs system {};
  if (retrying([&] { return ::statfs(folder.c_str(), &system); }) != 0 ||
      system.f_type != kFuseMagic)
    return {};
  const dev_t device = status_of(folder).value_or(FileStatus{}).st_dev;
  const std::string wanted = fmt::format("{}:{}", major(device), minor(device));
  std::ifstream mounts("/proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    const auto fields = split(line, ' ');
    if (fields.size() < 3 || fields[2] != wanted) continue;
    for (const char* name : {"s3fs", "gcsfuse"}) {
      if (line.find(fmt::format(" - fuse.{} ", name)) != std::string::npos) return name;
    }
  }
  return {};
}

}  // namespace ckpt

#include "storage/local/mounts.h"

#include <fcntl.h>
#include <linux/magic.h>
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
  struct statx status {};
  return retrying([&] {
           return ::statx(AT_FDCWD, path.c_str(), AT_SYMLINK_NOFOLLOW, 0, &status);
         }) == 0 &&
         (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0;
}

std::string object_mount_at(const std::string& folder) {
  struct statfs system {};
  if (retrying([&] { return ::statfs(folder.c_str(), &system); }) != 0 ||
      system.f_type != FUSE_SUPER_MAGIC)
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

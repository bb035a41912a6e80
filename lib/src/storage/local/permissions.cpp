#include "storage/local/permissions.h"

#include <sys/xattr.h>
#include <unistd.h>

#include "base/error.h"
#include "storage/local/file_status.h"
#include "storage/local/file_system.h"

namespace ckpt {
namespace {

constexpr const char* kAccessList = "system.posix_acl_access";
constexpr const char* kDefaultList = "system.posix_acl_default";
constexpr mode_t kModeBits = 07777;

// EINVAL is for an owner that this user namespace or NFS server does not know.
void unless_forbidden(long result, std::string_view action, const std::string& path) {
  if (result >= 0) return;
  for (const int forbidden : {EPERM, EACCES, EINVAL, ENOTSUP, ENOSYS, ENODATA}) {
    if (errno == forbidden) return;
  }
  fail_system(action, path, errno);
}

std::string list_of(const std::string& path, const char* name) {
  std::string list;
  const auto get = [&] {
    const ssize_t size =
        retrying([&] { return ::getxattr(path.c_str(), name, list.data(), list.size()); });
    unless_forbidden(size, "read its permissions", path);
    list.resize(size > 0 ? static_cast<std::size_t>(size) : 0);
  };
  get();  // Its size.
  if (!list.empty()) get();
  return list;
}

}  // namespace

std::optional<Permissions> Permissions::of(const std::string& path) {
  const auto status = status_of(path);
  if (!status) return std::nullopt;
  return Permissions{status->st_mode, status->st_uid, status->st_gid, list_of(path, kAccessList),
                     S_ISDIR(status->st_mode) ? list_of(path, kDefaultList) : ""};
}

bool Permissions::is_private() const {
  return (mode & S_IROTH) == 0;
}

void Permissions::give_to(const std::string& path) const {
  const auto now = of(path);
  if (!now) return;
  const auto set = [&](const auto& call) {
    unless_forbidden(retrying(call), "keep the permissions of what it replaces", path);
  };
  const auto set_list = [&](const char* name, const std::string& list) {
    set([&] {
      return list.empty() ? ::removexattr(path.c_str(), name)
                          : ::setxattr(path.c_str(), name, list.data(), list.size(), 0);
    });
  };
  // The group comes first, as the setgid bit depends on it. Giving the file away comes last.
  if (now->group != group)
    set([&] { return ::chown(path.c_str(), static_cast<uid_t>(-1), group); });
  if (now->access_list != access_list) set_list(kAccessList, access_list);
  if (now->default_list != default_list) set_list(kDefaultList, default_list);
  if (now->mode != mode) set([&] { return ::chmod(path.c_str(), mode & kModeBits); });
  if (now->owner != owner)
    set([&] { return ::chown(path.c_str(), owner, static_cast<gid_t>(-1)); });
}

}  // namespace ckpt

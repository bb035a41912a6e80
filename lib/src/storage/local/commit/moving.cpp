#include "storage/local/commit/moving.h"

#include <system_error>

#include "base/error.h"
#include "storage/local/entries.h"
#include "storage/local/file_status.h"
#include "storage/local/file_system.h"
#include "storage/local/permissions.h"
#include "storage/path.h"

namespace ckpt {

bool refuses_folders(int error_number) {
  // EMFILE is gcsfuse's answer, and EPERM mountpoint-s3's.
  return error_number == EXDEV || error_number == ENOTSUP || error_number == ENOSYS ||
         error_number == EMFILE || error_number == EPERM;
}

void fail_mount_point(const std::string& path) {
  throw Error(ErrorKind::io,
              "this is a mount point, which no rename can replace, so a save to it cannot be "
              "atomic; mount the folder around it instead",
              path);
}

void fail_rename(const std::string& shown, int error_number) {
  const char* cause = error_number == EBUSY   ? "it is probably a mount point"
                      : error_number == EXDEV ? "it lies on another mount than its folder"
                      : error_number == ENOSYS || error_number == ENOTSUP
                          ? "this file system has no renames, like some mounts of object stores, "
                            "so a save cannot be atomic; save to a disk and copy that"
                          : nullptr;
  if (cause == nullptr) fail_system("rename", shown, error_number);
  throw Error(
      ErrorKind::io,
      fmt::format("cannot rename: {}; {}", std::generic_category().message(error_number), cause),
      shown);
}

int move_entry(const std::string& from, const std::string& to, const std::string& shown) {
  if (file_system().rename(from, to, 0) == 0) return 0;
  const int refusal = errno;
  const bool resumes = refusal == ENOTEMPTY || refusal == EEXIST;
  if (!(resumes || refuses_folders(refusal)) || !is_real_folder(from) ||
      is_owned_by_other_user(from))
    fail_rename(shown, refusal);
  const bool made = !make_folder_and_parents(to).empty();
  if (!is_real_folder(to)) fail_rename(shown, ENOTDIR);
  if (const auto permissions = made ? Permissions::of(from) : std::nullopt)
    permissions->give_to(to);
  for (const std::string& name : list_folder(from))
    move_entry(join_path(from, name), join_path(to, name), join_path(shown, name));
  // On an object mount, a folder may go with its last file.
  if (file_system().remove(from) != 0 && errno != ENOENT) fail_system("remove", shown, errno);
  return refusal;
}

}  // namespace ckpt

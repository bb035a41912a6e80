#pragma once

#include <string>

namespace ckpt {

/// Whether a rename of a folder that fails so could still be done file by file. Overlays refuse
/// folders of a lower layer, and object mounts all of them.
bool refuses_folders(int error_number);

/// Throws the error of a failed rename, with the cause in words where the system's are no help.
[[noreturn]] void fail_rename(const std::string& shown, int error_number);

/// Renames, or else moves a folder file by file, into what an earlier call may have left at `to`.
/// Returns 0 if one rename did it, and otherwise the errno of that rename.
int move_entry(const std::string& from, const std::string& to, const std::string& shown);

[[noreturn]] void fail_mount_point(const std::string& path);

}  // namespace ckpt

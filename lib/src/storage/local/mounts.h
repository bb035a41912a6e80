#pragma once

#include <string>

// What a path's mount means for a commit. Each answer is "no" where the system does not tell.
namespace ckpt {

/// A file can be one too, as when a container is given a single file.
bool is_mount_point(const std::string& path);

/// "s3fs" or "gcsfuse", which may rename a folder one object at a time and not say so; else empty.
std::string object_mount_at(const std::string& folder);

}  // namespace ckpt

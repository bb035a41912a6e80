#pragma once

#include <string>

// What a path's mount means for a commit. Each answer is "no" where the system does not tell.
namespace ckpt {

/// FUSE's `f_type`, which the headers of kernels before 5.17 do not name.
constexpr unsigned kFuseMagic = 0x65735546;

/// A file can be one too, as when a container is given a single file.
bool is_mount_point(const std::string& path);

/// "s3fs" or "gcsfuse", which may rename a folder one object at a time and not say so; else empty.
std::string object_mount_at(const std::string& folder);

}  // namespace ckpt

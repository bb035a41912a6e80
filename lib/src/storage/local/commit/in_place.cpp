#include "storage/local/commit/in_place.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"
#include "storage/local/commit/write_path.h"
#include "storage/local/descriptor.h"
#include "storage/local/entries.h"
#include "storage/local/file_system.h"
#include "storage/local/mounts.h"
#include "storage/path.h"

namespace ckpt {
namespace {

// A name for a descriptor may lead to a plain file, but renaming that would cut the descriptor off.
bool is_stream(const std::string& path) {
  return path_type(path) == PathType::other || path == "/dev/stdout" || path == "/dev/stderr" ||
         path.starts_with("/dev/fd/") || path.starts_with("/proc/self/fd/");
}

void write_in_place(const std::string& path, std::string_view text, int flags) {
  Descriptor file = Descriptor::open(path, O_WRONLY | flags);
  for (std::span<const std::byte> rest = bytes_of(text); !rest.empty();) {
    const ssize_t count = retrying([&] { return file_system().write(file.number(), rest); });
    if (count <= 0) fail_system("write", path, count < 0 ? errno : ENOSPC);
    rest = rest.subspan(static_cast<std::size_t>(count));
  }
  file.flush();
  file.close();
}

}  // namespace

std::optional<std::vector<Warning>> write_unreplaceable_file(const std::string& path,
                                                             std::string_view text) {
  if (is_stream(path)) {
    write_in_place(path, text, O_APPEND);
    return std::vector<Warning>();
  }
  const std::string target = write_path(path);
  if (path_type(target) != PathType::file || path.ends_with('/')) return std::nullopt;
  const char* obstacle = is_mount_point(target) ? "it is a mount point"
                         : ::access(parent_of(target).c_str(), W_OK) != 0 && errno == EACCES
                             ? "its folder is read-only"
                             : nullptr;
  if (obstacle == nullptr) return std::nullopt;
  write_in_place(target, text, O_TRUNC);
  return std::vector{
      Warning{"not-atomic", path,
              fmt::format("{} was overwritten in place, since {}", quote(path), obstacle)}};
}

}  // namespace ckpt

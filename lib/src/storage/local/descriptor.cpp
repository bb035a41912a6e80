#include "storage/local/descriptor.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include <cerrno>
#include <utility>

#include "base/error.h"
#include "storage/local/file_system.h"
#include "storage/local/mounts.h"

namespace ckpt {
namespace {

unsigned long file_system_type(int descriptor) {
  struct statfs status {};
  if (retrying([&] { return ::fstatfs(descriptor, &status); }) != 0) return 0;
  return static_cast<unsigned long>(status.f_type);
}

}  // namespace

Descriptor::Descriptor(Descriptor&& other) noexcept
    : number_(std::exchange(other.number_, -1)), label_(std::move(other.label_)) {}

Descriptor& Descriptor::operator=(Descriptor&& other) noexcept {
  std::swap(number_, other.number_);
  std::swap(label_, other.label_);
  return *this;
}

Descriptor::~Descriptor() {
  if (is_open()) file_system().close(number_);
}

Descriptor Descriptor::open(const std::string& path, int flags) {
  const int number = file_system().open(path, flags);
  if (number < 0) fail_system("open", path, errno);
  return {number, path};
}

bool Descriptor::is_fuse() const {
  return file_system_type(number_) == kFuseMagic;
}

bool Descriptor::is_local() const {
  const unsigned long type = file_system_type(number_);
  return type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC || type == BTRFS_SUPER_MAGIC ||
         type == F2FS_SUPER_MAGIC || type == TMPFS_MAGIC || type == OVERLAYFS_SUPER_MAGIC;
}

Descriptor Descriptor::reopened_for_direct_reads() const {
  return {file_system().open(fmt::format("/proc/self/fd/{}", number_), O_RDONLY | O_DIRECT), {}};
}

void Descriptor::read_at(std::span<std::byte> out, std::uint64_t offset) const {
  while (!out.empty()) {
    const ssize_t count = file_system().read_at(number_, out, offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_system("read", label_, errno);
    if (count == 0) {
      throw Error(ErrorKind::io,
                  fmt::format("the file shrank while it was read: byte {} is gone", offset),
                  label_);
    }
    out = out.subspan(static_cast<std::size_t>(count));
    offset += static_cast<std::uint64_t>(count);
  }
}

void Descriptor::write_at(std::span<const std::byte> data, std::uint64_t offset) const {
  bool may_be_direct = true;
  while (!data.empty()) {
    const ssize_t count = file_system().write_at(number_, data, offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0 && errno == EINVAL && std::exchange(may_be_direct, false)) {
      ::fcntl(number_, F_SETFL, ::fcntl(number_, F_GETFL) & ~O_DIRECT);
      continue;
    }
    if (count <= 0) fail_system("write", label_, count < 0 ? errno : ENOSPC);
    data = data.subspan(static_cast<std::size_t>(count));
    offset += static_cast<std::uint64_t>(count);
  }
}

void Descriptor::flush() const {
  // EINVAL: this file system has no way to flush such a file, and so nothing to wait for.
  if (file_system().flush(number_) != 0 && errno != EINVAL) fail_system("flush", label_, errno);
}

void Descriptor::close() {
  if (file_system().close(std::exchange(number_, -1)) != 0 && errno != EINTR) {
    fail_system("close", label_, errno);
  }
}

}  // namespace ckpt

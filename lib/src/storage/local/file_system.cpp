#include "storage/local/file_system.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>

#include "base/immortal.h"

namespace ckpt {
namespace {

std::atomic<FileSystem*> replacement_in_use = nullptr;
constinit Immortal<FileSystem> real;

bool is_at(const std::string& path, const struct stat& wanted) {
  struct stat found {};
  return retrying([&] { return ::lstat(path.c_str(), &found); }) == 0 &&
         found.st_ino == wanted.st_ino && found.st_dev == wanted.st_dev;
}

}  // namespace

int FileSystem::open(const std::string& path, int flags) {
  return retrying([&] { return ::open(path.c_str(), flags | O_CLOEXEC, 0666); });
}

int FileSystem::close(int descriptor) {
  return ::close(descriptor);
}

ssize_t FileSystem::read_at(int descriptor, std::span<std::byte> out, std::uint64_t offset) {
  return ::pread(descriptor, out.data(), out.size(), static_cast<off_t>(offset));
}

ssize_t FileSystem::write_at(int descriptor, std::span<const std::byte> data,
                             std::uint64_t offset) {
  return ::pwrite(descriptor, data.data(), data.size(), static_cast<off_t>(offset));
}

ssize_t FileSystem::write(int descriptor, std::span<const std::byte> data) {
  return ::write(descriptor, data.data(), data.size());
}

int FileSystem::allocate(int descriptor, ByteRange range) {
  return retrying([&] {
    return ::fallocate(descriptor, 0, static_cast<off_t>(range.begin),
                       static_cast<off_t>(range.size()));
  });
}

int FileSystem::clone(int from, std::uint64_t from_offset, int to, ByteRange place) {
  const file_clone_range request{.src_fd = from,
                                 .src_offset = from_offset,
                                 .src_length = place.size(),
                                 .dest_offset = place.begin};
  return retrying([&] { return ::ioctl(to, FICLONERANGE, &request); });
}

int FileSystem::truncate(int descriptor, std::uint64_t size) {
  return retrying([&] { return ::ftruncate(descriptor, static_cast<off_t>(size)); });
}

int FileSystem::flush(int descriptor) {
  return retrying([&] { return ::fsync(descriptor); });
}

int FileSystem::flush_file_system(int descriptor) {
  return retrying([&] { return ::syncfs(descriptor); });
}

int FileSystem::make_folder(const std::string& path) {
  return retrying([&] { return ::mkdir(path.c_str(), 0777); });
}

int FileSystem::rename(const std::string& from, const std::string& to, unsigned flags) {
  struct stat moved {};
  if (retrying([&] { return ::lstat(from.c_str(), &moved); }) != 0) return -1;
  // NFS reports failure for a request that it had to send twice, and an interrupted one may have
  // been served. Doing an exchange again would take it back.
  return retrying([&] {
    if (::renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), flags) == 0) return 0;
    const int error_number = errno;
    if (is_at(to, moved) && !is_at(from, moved)) return 0;
    errno = error_number;
    return -1;
  });
}

int FileSystem::remove(const std::string& path) {
  return retrying([&] { return std::remove(path.c_str()); });
}

int FileSystem::open_lock(const std::string& path) {
  return FileSystem::open(path, O_RDWR | O_CREAT | O_NOFOLLOW);
}

int FileSystem::lock(int descriptor, int operation) {
  return ::flock(descriptor, operation);
}

FileSystem& file_system() {
  FileSystem* replacement = replacement_in_use.load();
  return replacement != nullptr ? *replacement : *real;
}

FileSystemOverride::FileSystemOverride(FileSystem& replacement)
    : previous_(replacement_in_use.exchange(&replacement)) {}

FileSystemOverride::~FileSystemOverride() {
  replacement_in_use = previous_;
}

}  // namespace ckpt

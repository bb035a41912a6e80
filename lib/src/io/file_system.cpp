#include "io/file_system.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>

namespace ckpt {
namespace {

std::atomic<FileSystem*> replacement_in_use = nullptr;

}  // namespace

int FileSystem::open(const std::string& path, int flags) {
  return ::open(path.c_str(), flags | O_CLOEXEC, 0666);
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

int FileSystem::allocate(int descriptor, std::uint64_t size) {
  return ::fallocate(descriptor, 0, 0, static_cast<off_t>(size));
}

int FileSystem::truncate(int descriptor, std::uint64_t size) {
  return ::ftruncate(descriptor, static_cast<off_t>(size));
}

int FileSystem::flush(int descriptor) {
  return ::fsync(descriptor);
}

int FileSystem::flush_file_system(int descriptor) {
  return ::syncfs(descriptor);
}

int FileSystem::make_folder(const std::string& path) {
  return ::mkdir(path.c_str(), 0777);
}

int FileSystem::rename(const std::string& from, const std::string& to, unsigned flags) {
  return ::renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), flags);
}

int FileSystem::remove(const std::string& path) {
  return std::remove(path.c_str());
}

FileSystem& file_system() {
  // Never destroyed: descriptors are still closed while the program exits.
  static auto* const real = new FileSystem;
  FileSystem* replacement = replacement_in_use.load();
  return replacement != nullptr ? *replacement : *real;
}

FileSystemOverride::FileSystemOverride(FileSystem& replacement)
    : previous_(replacement_in_use.exchange(&replacement)) {}

FileSystemOverride::~FileSystemOverride() {
  replacement_in_use = previous_;
}

}  // namespace ckpt

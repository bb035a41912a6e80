#pragma once

#include <fcntl.h>

#include <cerrno>
#include <functional>
#include <string_view>

#include "io/file_system.h"

namespace ckpt::test {

/// Asks `fault` before each call that changes the disk. A result other than 0 is the call's errno.
class FaultyFileSystem : public FileSystem {
 public:
  using Fault = std::function<int(std::string_view operation)>;

  explicit FaultyFileSystem(Fault fault) : fault_(std::move(fault)), override_(*this) {}

  int open(const std::string& path, int flags) override {
    return (flags & O_CREAT) != 0 && fails("create") ? -1 : FileSystem::open(path, flags);
  }
  ssize_t write_at(int descriptor, std::span<const std::byte> data, std::uint64_t offset) override {
    if (fails((fcntl(descriptor, F_GETFL) & O_DIRECT) != 0 ? "direct write" : "write")) return -1;
    return FileSystem::write_at(
        descriptor, fails("whole write") ? data.first((data.size() + 1) / 2) : data, offset);
  }
  int allocate(int descriptor, std::uint64_t size) override {
    return fails("allocate") ? -1 : FileSystem::allocate(descriptor, size);
  }
  int truncate(int descriptor, std::uint64_t size) override {
    return fails("truncate") ? -1 : FileSystem::truncate(descriptor, size);
  }
  // The tests pull no plugs, so a real flush would only slow them.
  int flush(int /*descriptor*/) override { return fails("flush") ? -1 : 0; }
  int flush_file_system(int /*descriptor*/) override { return fails("flush all") ? -1 : 0; }
  int make_folder(const std::string& path) override {
    return fails("make folder") ? -1 : FileSystem::make_folder(path);
  }
  int rename(const std::string& from, const std::string& to, unsigned flags) override {
    return fails(flags != 0 ? "special rename" : "rename") ? -1
                                                           : FileSystem::rename(from, to, flags);
  }
  int remove(const std::string& path) override {
    return fails("remove") ? -1 : FileSystem::remove(path);
  }

 private:
  bool fails(std::string_view operation) const {
    const int number = fault_(operation);
    if (number != 0) errno = number;
    return number != 0;
  }

  Fault fault_;
  FileSystemOverride override_;
};

}  // namespace ckpt::test

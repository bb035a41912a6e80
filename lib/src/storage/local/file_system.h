#pragma once

#include <sys/types.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "base/byte_range.h"

namespace ckpt {

/// Repeats a system call while it ends with EINTR, which FUSE may answer to any request.
template <class Call>
auto retrying(Call&& call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

/// The system calls that move data or change the disk. Each returns what the call does and sets
/// `errno`. Only `close`, `read_at`, `write_at`, `write` and `lock` can end with EINTR. Tests put a
/// subclass in its place to inject faults.
class FileSystem {
 public:
  virtual ~FileSystem() = default;
  virtual int open(const std::string& path, int flags);
  virtual int close(int descriptor);
  virtual ssize_t read_at(int descriptor, std::span<std::byte> out, std::uint64_t offset);
  virtual ssize_t write_at(int descriptor, std::span<const std::byte> data, std::uint64_t offset);
  virtual ssize_t write(int descriptor, std::span<const std::byte> data);
  virtual int allocate(int descriptor, ByteRange range);
  /// Makes `place` in the file `to` share the blocks of the file `from`.
  virtual int clone(int from, std::uint64_t from_offset, int to, ByteRange place);
  virtual int truncate(int descriptor, std::uint64_t size);
  virtual int flush(int descriptor);
  virtual int flush_file_system(int descriptor);
  virtual int make_folder(const std::string& path);
  /// Succeeds if it happened, whatever the system reports.
  virtual int rename(const std::string& from, const std::string& to, unsigned flags);
  /// A file or an empty folder.
  virtual int remove(const std::string& path);
  /// Makes the file if need be.
  virtual int open_lock(const std::string& path);
  virtual int lock(int descriptor, int operation);
};

FileSystem& file_system();

/// Puts another file system in use while it lives.
class FileSystemOverride {
 public:
  explicit FileSystemOverride(FileSystem& replacement);
  FileSystemOverride(const FileSystemOverride&) = delete;
  FileSystemOverride& operator=(const FileSystemOverride&) = delete;
  ~FileSystemOverride();

 private:
  FileSystem* previous_;
};

}  // namespace ckpt

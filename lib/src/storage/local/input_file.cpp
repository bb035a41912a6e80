#include "storage/local/input_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <vector>

#include "base/limits.h"
#include "storage/file_place.h"
#include "storage/local/descriptor_pool.h"
#include "storage/local/file_status.h"
#include "storage/local/file_system.h"
#include "storage/local/read_watch.h"
#include "storage/local/temporary_file.h"
#include "storage/path.h"

namespace ckpt {
namespace {

// Writing moves a file's time before its bytes, so a look after the read is enough.
void read_unchanged(const Descriptor& file, const FileVersion& version, const std::string& path,
                    std::uint64_t offset, std::span<std::byte> out) {
  file.read_at(out, offset);
  if (!version.is_overwritten(file, path)) return;
  // A cut says more than that it changed.
  std::byte last{};
  if (version.size() > 0) file.read_at({&last, 1}, version.size() - 1);
  fail_changed(file.label());
}

class NamedFile final : public WholeFile {
 public:
  NamedFile(const std::string& path, Descriptor opened, const FileVersion& version)
      : path_(path.starts_with('/') ? path : join_path(working_folder(), path)),
        given_size_(path.size()),
        version_(version),
        descriptor_(std::move(opened), note_opened(path, version)) {}

  std::uint64_t size() const override { return version_.size(); }

  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    read_unchanged(*descriptor(), version_, path_, offset, out);
  }

  SharedDescriptor descriptor() const override {
    if (SharedDescriptor open = descriptor_.get()) return open;
    const std::string given = path_.substr(path_.size() - given_size_);
    int number = file_system().open(path_, O_RDONLY);
    // The working folder may have been renamed, or lie below one that we cannot enter.
    if (number < 0) number = file_system().open(given, O_RDONLY);
    if (number < 0 && errno == ENOENT) fail_changed(given);
    if (number < 0) fail_system("open", given, errno);
    Descriptor reopened(number, given);
    if (!version_.is_found_in(status_of(reopened))) fail_changed(given);
    return descriptor_.renew(std::move(reopened));
  }

 private:
  std::string path_;  // Absolute. It ends with the path that was given.
  std::size_t given_size_;
  FileVersion version_;
  mutable PooledDescriptor descriptor_;
};

/// A file that could not be opened again.
class HeldFile final : public WholeFile {
 public:
  explicit HeldFile(Descriptor file) : file_(std::move(file)), version_(status_of(file_)) {}
  std::uint64_t size() const override { return version_.size(); }
  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    read_unchanged(file_, version_, {}, offset, out);
  }

 private:
  Descriptor file_;
  FileVersion version_;
};

/// Our own copy of a stream, which nobody else can change.
class SpooledFile final : public WholeFile {
 public:
  SpooledFile(Descriptor file, std::uint64_t size) : file_(std::move(file)), size_(size) {}
  std::uint64_t size() const override { return size_; }
  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    file_.read_at(out, offset);
  }

 private:
  Descriptor file_;
  std::uint64_t size_;
};

SourcePtr spool(const Descriptor& stream, const std::string& label) {
  note_consumed();
  Descriptor copy = make_temporary_file();
  std::vector<std::byte> buffer(kMiB);
  std::uint64_t size = 0;
  while (true) {
    const ssize_t count = ::read(stream.number(), buffer.data(), buffer.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_system("read", label, errno);
    if (count == 0) return std::make_shared<SpooledFile>(std::move(copy), size);
    copy.write_at(std::span(buffer).first(static_cast<std::size_t>(count)), size);
    size += static_cast<std::uint64_t>(count);
  }
}

}  // namespace

SourcePtr open_standard_input() {
  const std::string label = "standard input";
  if (::isatty(STDIN_FILENO) != 0) fail_usage("'-' means standard input, which is a terminal");
  Descriptor input(::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0), label);
  if (!S_ISREG(status_of(input).st_mode) || ::lseek(input.number(), 0, SEEK_CUR) != 0) {
    return spool(input, label);
  }
  return std::make_shared<HeldFile>(std::move(input));
}

SourcePtr open_file(const std::string& path) {
  const int number = file_system().open(path, O_RDONLY);
  if (number < 0) {
    const int error_number = errno;
    if (error_number == ENOENT) note_missing(path, true);
    fail_system("open", path, error_number);
  }
  Descriptor file(number, path);
  const FileStatus status = status_of(file);
  if (S_ISREG(status.st_mode))
    return std::make_shared<NamedFile>(path, std::move(file), FileVersion(status));
  if (S_ISFIFO(status.st_mode)) return spool(file, path);
  if (S_ISDIR(status.st_mode)) fail_system("read it as a file", path, EISDIR);
  throw Error(ErrorKind::unsupported, "this is a device, not a file", path);
}

}  // namespace ckpt

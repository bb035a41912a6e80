#include "io/input_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <mutex>
#include <tuple>
#include <vector>

#include "io/descriptor.h"
#include "io/file_place.h"
#include "io/path.h"
#include "io/temporary_file.h"
#include "model/limits.h"
#include "model/tensor.h"
#include "model/text.h"

namespace ckpt {
namespace {

using SharedDescriptor = std::shared_ptr<const Descriptor>;
using Identity = std::tuple<dev_t, ino_t, off_t, time_t, long>;

struct stat status_of(const Descriptor& file, const std::string& path) {
  struct stat status {};
  if (::fstat(file.number(), &status) != 0) fail_system("look at it", path, errno);
  return status;
}

Identity identity_of(const struct stat& status) {
  return {status.st_dev, status.st_ino, status.st_size, status.st_mtim.tv_sec,
          status.st_mtim.tv_nsec};
}

/// Owns the descriptors of the files that were opened last.
class RecentDescriptors {
 public:
  static RecentDescriptors& instance() {
    static auto* const recent = new RecentDescriptors;
    return *recent;
  }

  void keep(SharedDescriptor descriptor) {
    const std::lock_guard lock(mutex_);
    kept_[next_++ % kept_.size()].swap(descriptor);
  }

  void forget(const SharedDescriptor& descriptor) {
    const std::lock_guard lock(mutex_);
    for (SharedDescriptor& each : kept_) {
      if (each == descriptor) each.reset();
    }
  }

 private:
  std::mutex mutex_;
  std::array<SharedDescriptor, 48> kept_;
  std::size_t next_ = 0;
};

class NamedFile final : public PlacedSource {
 public:
  NamedFile(std::string path, Descriptor opened, const struct stat& status)
      : path_(std::move(path)), identity_(identity_of(status)) {
    adopt(std::move(opened));
  }

  ~NamedFile() override {
    if (const SharedDescriptor open = descriptor_.lock())
      RecentDescriptors::instance().forget(open);
  }

  std::uint64_t size() const override { return static_cast<std::uint64_t>(std::get<2>(identity_)); }

  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    descriptor()->read_at(out, offset);
  }

  std::optional<FilePlace> place_of(std::uint64_t offset) const override {
    return FilePlace{descriptor(), offset};
  }

 private:
  SharedDescriptor adopt(Descriptor opened) const {
    auto shared = std::make_shared<const Descriptor>(std::move(opened));
    descriptor_ = shared;
    RecentDescriptors::instance().keep(shared);
    return shared;
  }

  SharedDescriptor descriptor() const {
    const std::lock_guard lock(mutex_);
    if (SharedDescriptor open = descriptor_.lock()) return open;
    Descriptor reopened = Descriptor::open(path_, O_RDONLY);
    if (identity_of(status_of(reopened, path_)) != identity_) {
      throw Error(ErrorKind::io, "the file changed while it was read", path_);
    }
    return adopt(std::move(reopened));
  }

  std::string path_;
  Identity identity_;
  mutable std::mutex mutex_;
  mutable std::weak_ptr<const Descriptor> descriptor_;
};

/// A file that could not be opened again.
class HeldFile final : public Source {
 public:
  HeldFile(Descriptor file, std::uint64_t size) : file_(std::move(file)), size_(size) {}
  std::uint64_t size() const override { return size_; }
  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    file_.read_at(out, offset);
  }

 private:
  Descriptor file_;
  std::uint64_t size_;
};

SourcePtr spool(const Descriptor& stream, const std::string& label) {
  Descriptor copy = make_temporary_file();
  std::vector<std::byte> buffer(kMiB);
  std::uint64_t size = 0;
  while (true) {
    const ssize_t count = ::read(stream.number(), buffer.data(), buffer.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_system("read", label, errno);
    if (count == 0) return std::make_shared<HeldFile>(std::move(copy), size);
    copy.write_at(std::span(buffer).first(static_cast<std::size_t>(count)), size);
    size += static_cast<std::uint64_t>(count);
  }
}

SourcePtr open_standard_input() {
  const std::string label = "standard input";
  if (::isatty(STDIN_FILENO) != 0) fail_usage("'-' means standard input, which is a terminal");
  Descriptor input(::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0), label);
  const struct stat status = status_of(input, label);
  if (!S_ISREG(status.st_mode) || ::lseek(input.number(), 0, SEEK_CUR) != 0) {
    return spool(input, label);
  }
  return std::make_shared<HeldFile>(std::move(input), static_cast<std::uint64_t>(status.st_size));
}

}  // namespace

SourcePtr open_file(const std::string& path) {
  if (path == kStandardStream) return open_standard_input();
  Descriptor file = Descriptor::open(path, O_RDONLY);
  const struct stat status = status_of(file, path);
  if (S_ISREG(status.st_mode)) return std::make_shared<NamedFile>(path, std::move(file), status);
  if (S_ISFIFO(status.st_mode)) return spool(file, path);
  if (S_ISDIR(status.st_mode)) fail_system("read it as a file", path, EISDIR);
  throw Error(ErrorKind::unsupported, "this is a device, not a file", path);
}

std::string read_text(const Source& file) {
  if (file.size() > limits::kTextFileBytes) {
    fail(ErrorKind::limit, "a text file of {} is over the limit of {}", format_size(file.size()),
         format_size(limits::kTextFileBytes));
  }
  return decode_text_file(read_string(file, 0, file.size()));
}

std::string read_text_file(const std::string& path) {
  return in_file(path, [&] { return read_text(*open_file(path)); });
}

}  // namespace ckpt

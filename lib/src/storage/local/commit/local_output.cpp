#include "storage/local/commit/local_output.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>

#include "base/bytes.h"
#include "base/limits.h"
#include "storage/local/commit/cloning.h"
#include "storage/local/entries.h"
#include "storage/local/file_system.h"
#include "storage/local/local_folder.h"
#include "storage/path.h"

namespace ckpt {
namespace {

static_assert(FileWriter::kAlignment % kDirectAlignment == 0);

// Direct output spares the copy into the page cache, but small files gain nothing from it.
constexpr std::uint64_t kSmallestDirectFile = kMiB;
// Workers sleep during direct writes, so the disk needs more of them than there are cores.
constexpr unsigned kFewestDirectWorkers = 4;
// Past this, one flush of the file system is several times faster than one for each file.
constexpr std::size_t kMostFilesFlushedSingly = 64;

int create_in_its_folder(const std::string& staged, const std::string& relative) {
  constexpr int kFlags = O_WRONLY | O_CREAT | O_EXCL;
  const std::string path = join_path(staged, relative);
  const int number = file_system().open(path, kFlags);
  if (number >= 0 || errno != ENOENT) return number;
  for (std::size_t end = relative.find('/'); end != std::string::npos;
       end = relative.find('/', end + 1)) {
    if (make_own_folder(join_path(staged, relative.substr(0, end))) != 0) return -1;
  }
  return file_system().open(path, kFlags);
}

}  // namespace

class LocalOutput::File final : public FileWriter {
 public:
  File(const LocalOutput& output, const NewFile& file)
      : output_(output), path_(file.path), size_(file.size) {
    const std::string shown = join_path(output.target_, path_);
    const int number = create_in_its_folder(output.staged_, path_);
    if (number < 0) fail_system("create", shown, errno);
    file_ = Descriptor(number, shown);
    to_write_ = clone_unchanged(file, file_);
    if (size_ < kSmallestDirectFile || output.as_streams_) return;
    direct_ = output.flush_ && ::fcntl(number, F_SETFL, O_DIRECT) == 0;
    for (const ByteRange& range : to_write_) {
      if (range.size() >= kSmallestDirectFile) reserve(range);
    }
  }

  std::vector<ByteRange> share(ByteRange block) override {
    std::vector<ByteRange> pieces;
    auto range = std::ranges::upper_bound(to_write_, block.begin, {}, &ByteRange::end);
    for (; range != to_write_.end() && range->begin < block.end; ++range)
      pieces.push_back({std::max(range->begin, block.begin), std::min(range->end, block.end)});
    return pieces;
  }

  void write_at(std::uint64_t offset, std::span<std::byte> block) override {
    const std::size_t padded = direct_ ? round_up(block.size(), kDirectAlignment) : block.size();
    std::fill(block.data() + block.size(), block.data() + padded, std::byte{0});
    file_.write_at({block.data(), padded}, offset);
  }

  void finish() override {
    if (direct_ && size_ % kDirectAlignment != 0 &&
        file_system().truncate(file_.number(), size_) != 0)
      fail_system("write", file_.label(), errno);
    if (output_.flush_singly_ || output_.as_streams_) file_.flush();
    file_.close();
    if (!output_.flush_singly_) return;
    for (std::string above = parent_of(path_); above != "."; above = parent_of(above))
      flush_folder(join_path(output_.staged_, above));
  }

 private:
  // This fails early on a full disk, and lets direct writes run side by side.
  void reserve(ByteRange range) const {
    if (direct_) range.end = round_up(range.end, kDirectAlignment);
    if (file_system().allocate(file_.number(), range) != 0 &&
        (errno == ENOSPC || errno == EDQUOT || errno == EFBIG))
      fail_system("write", file_.label(), errno);
  }

  const LocalOutput& output_;
  std::string path_;
  std::uint64_t size_;
  Descriptor file_;
  std::vector<ByteRange> to_write_;  // All that was not cloned.
  bool direct_ = false;
};

WriteStyle LocalOutput::begin(std::size_t files, std::uint64_t bytes) {
  // Opened first: syncfs reports the write errors since then.
  const int number = file_system().open(staged_, O_RDONLY | O_DIRECTORY);
  if (number < 0) fail_system("write", target_, errno);
  folder_ = Descriptor(number, target_);
  // Network and FUSE file systems may return from syncfs with data still unwritten.
  flush_singly_ = flush_ && (files <= kMostFilesFlushedSingly || !folder_.is_local());
  // An object mount uploads as we write: blocks must come in order, and end with a flush.
  as_streams_ = folder_.is_fuse();
  WriteStyle style{.in_order = as_streams_};
  if (flush_ && bytes >= kSmallestDirectFile * files) style.fewest_workers = kFewestDirectWorkers;
  if (flush_singly_) style.small_files_per_task = 2;
  return style;
}

std::unique_ptr<FileWriter> LocalOutput::create(const NewFile& file) {
  return std::make_unique<File>(*this, file);
}

void LocalOutput::finish() {
  const Descriptor folder = std::move(folder_);
  if (!flush_) return;
  if (!flush_singly_ && file_system().flush_file_system(folder.number()) != 0)
    fail_system("flush", target_, errno);
  folder.flush();
}

std::string LocalOutput::token() const {
  return absolute_local_path(staged_);
}

FolderPtr LocalOutput::read_back() const {
  return std::make_shared<LocalFolder>(staged_);
}

}  // namespace ckpt

#include "engine/write_engine.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/bytes.h"
#include "base/limits.h"
#include "engine/block_filler.h"
#include "runtime/rank_group.h"
#include "runtime/workers.h"
#include "storage/local/descriptor.h"
#include "storage/local/entries.h"
#include "storage/local/file_system.h"
#include "storage/path.h"

namespace ckpt {
namespace {

// Direct output spares the copy into the page cache, but small files gain nothing from it.
constexpr std::uint64_t kSmallestDirectFile = kMiB;
// Workers sleep during direct writes, so the disk needs more of them than there are cores.
constexpr unsigned kFewestDirectWorkers = 4;
// Past this, one flush of the file system is several times faster than one for each file.
constexpr std::size_t kMostFilesFlushedSingly = 64;

/// One file being written. Whoever has a block first creates it; whoever is done last closes it.
class OutputFile {
 public:
  OutputFile(const PlannedFile& planned, const WriteTarget& target, std::size_t block_size,
             bool as_stream)
      : planned_(planned),
        target_(target),
        block_size_(block_size),
        as_stream_(as_stream),
        filler_(planned.content, block_size),
        blocks_left_(BlockFiller::block_count(planned.content, block_size)) {}

  /// Returns the bytes written.
  std::size_t write_block(std::uint64_t index, std::byte* buffer, bool flush_singly) {
    const std::span<std::byte> block = filler_.block_in(buffer, index);
    const auto write = [&] {
      create();
      const std::size_t padded = direct_ ? round_up(block.size(), kDirectAlignment) : block.size();
      std::fill(buffer + block.size(), buffer + padded, std::byte{0});
      file_.write_at({buffer, padded}, index * block_size_);
    };
    if (!(as_stream_ ? filler_.fill(index, block, write) : filler_.fill(index, block))) return 0;
    if (!as_stream_) write();
    if (--blocks_left_ == 0) finish(flush_singly);
    return block.size();
  }

 private:
  std::string shown() const { return join_path(target_.shown, planned_.path); }

  void create() {
    const std::lock_guard lock(mutex_);
    if (file_.is_open()) return;
    const std::string path = join_path(target_.folder, planned_.path);
    const std::uint64_t size = planned_.content.size();
    const int number = open_in_its_folder(path);
    if (number < 0) fail_system("create", shown(), errno);
    file_ = Descriptor(number, shown());
    if (size < kSmallestDirectFile || as_stream_) return;
    direct_ = target_.flush && ::fcntl(number, F_SETFL, O_DIRECT) == 0;
    // Reserving fails early on a full disk, and lets direct writes run side by side.
    const std::uint64_t reserved = direct_ ? round_up(size, kDirectAlignment) : size;
    if (file_system().allocate(number, reserved) != 0 &&
        (errno == ENOSPC || errno == EDQUOT || errno == EFBIG)) {
      fail_system("write", shown(), errno);
    }
  }

  int open_in_its_folder(const std::string& path) const {
    constexpr int kFlags = O_WRONLY | O_CREAT | O_EXCL;
    const int number = file_system().open(path, kFlags);
    if (number >= 0 || errno != ENOENT) return number;
    if (file_system().make_folder(parent_of(path)) != 0 && errno != EEXIST) return -1;
    return file_system().open(path, kFlags);
  }

  void finish(bool flush_singly) {
    const std::uint64_t size = planned_.content.size();
    if (direct_ && size % kDirectAlignment != 0 &&
        file_system().truncate(file_.number(), size) != 0) {
      fail_system("write", shown(), errno);
    }
    if (flush_singly || as_stream_) file_.flush();
    file_.close();
    if (flush_singly && planned_.path.find('/') != std::string::npos) {
      flush_folder(parent_of(join_path(target_.folder, planned_.path)));
    }
  }

  const PlannedFile& planned_;
  const WriteTarget& target_;
  std::size_t block_size_;
  // An object mount uploads as we write: blocks must come in order, and end with a flush.
  bool as_stream_;
  BlockFiller filler_;
  std::atomic<std::uint64_t> blocks_left_;
  std::mutex mutex_;
  Descriptor file_;
  bool direct_ = false;
};

/// Writes a run of files, keeping state only for those that are under way.
class FileSetWriter {
 public:
  FileSetWriter(const WriteTarget& target, const Runtime& runtime, Progress& progress,
                bool flush_singly, bool as_streams)
      : target_(target),
        runtime_(runtime),
        progress_(progress),
        flush_singly_(flush_singly),
        as_streams_(as_streams),
        block_size_(block_size_for(worker_count(runtime))),
        buffers_(block_size_ * worker_count(runtime)) {}

  void write(std::span<const PlannedFile* const> files) {
    const std::vector<Run> runs = runs_of(files);
    parallel_for(
        runtime_, runs.empty() ? 0 : runs.back().end_task, [&](std::size_t task, unsigned worker) {
          const auto run = std::partition_point(
              runs.begin(), runs.end(), [&](const Run& each) { return each.end_task <= task; });
          const std::uint64_t first = run == runs.begin() ? 0 : run[-1].end_task;
          for (const PlannedFile* file : run->files) {
            progress_.advance(claim(*file, run->end_task - first)
                                  ->write_block(task - first,
                                                buffers_.data() + worker * block_size_,
                                                flush_singly_));
          }
        });
  }

 private:
  /// One file with a task for each block, or small files that are one task together. Workers that
  /// shared a variable's folder would only wait for each other's locks on it.
  struct Run {
    std::span<const PlannedFile* const> files;
    std::uint64_t end_task;
  };

  std::vector<Run> runs_of(std::span<const PlannedFile* const> files) const {
    constexpr std::uint64_t kSmallFile = 64 * kKiB;
    const std::size_t most = flush_singly_ ? 2 : 32;
    std::vector<Run> runs;
    for (std::uint64_t tasks = 0; !files.empty(); files = files.subspan(runs.back().files.size())) {
      std::size_t count = 0;
      while (count < std::min(most, files.size()) && files[count]->content.size() <= kSmallFile)
        ++count;
      tasks += BlockFiller::block_count(files[0]->content, block_size_);
      runs.push_back({files.first(std::max<std::size_t>(count, 1)), tasks});
    }
    return runs;
  }

  std::shared_ptr<OutputFile> claim(const PlannedFile& planned, std::uint64_t blocks) {
    const std::lock_guard lock(mutex_);
    auto& [file, claimed] = under_way_[&planned];
    if (!file) file = std::make_shared<OutputFile>(planned, target_, block_size_, as_streams_);
    std::shared_ptr<OutputFile> result = file;
    if (++claimed == blocks) under_way_.erase(&planned);
    return result;
  }

  const WriteTarget& target_;
  const Runtime& runtime_;
  Progress& progress_;
  bool flush_singly_;
  bool as_streams_;
  std::size_t block_size_;
  Buffer buffers_;
  std::mutex mutex_;
  std::map<const PlannedFile*, std::pair<std::shared_ptr<OutputFile>, std::uint64_t>> under_way_;
};

using FileList = std::vector<const PlannedFile*>;

void write_here(const FileList& plan, const WriteTarget& target, const Runtime& runtime) {
  if (plan.empty()) return;
  std::uint64_t total = 0;
  for (const PlannedFile* file : plan) total += file->content.size();
  Runtime writers = runtime;
  if (runtime.threads == 0 && target.flush && total >= kSmallestDirectFile * plan.size()) {
    writers.threads = std::max(worker_count(runtime), kFewestDirectWorkers);
  }
  // Opened first: syncfs reports the write errors since then.
  const int number = file_system().open(target.folder, O_RDONLY | O_DIRECTORY);
  if (number < 0) fail_system("write", target.shown, errno);
  const Descriptor folder(number, target.shown);
  // Network and FUSE file systems may return from syncfs with data still unwritten.
  const bool flush_at_once =
      target.flush && plan.size() > kMostFilesFlushedSingly && folder.is_local();

  Progress progress(runtime, "writing", total);
  FileSetWriter writer(target, writers, progress, target.flush && !flush_at_once, folder.is_fuse());
  writer.write(std::span(plan).first(plan.size() - 1));
  writer.write(std::span(plan).last(1));

  if (flush_at_once && file_system().flush_file_system(number) != 0) {
    fail_system("flush", target.shown, errno);
  }
  if (target.flush) folder.flush();
}

void write_among_ranks(FileList files, const WriteTarget& target, const Runtime& runtime) {
  const PlannedFile* last = files.back();
  files.pop_back();
  share_out(
      runtime, "write", files, [](const PlannedFile* file) { return file->content.size(); },
      [&](const FileList& own) {
        if (path_type(target.folder) != PathType::folder)
          fail_usage(
              "this rank cannot see the output's folder; the ranks need a shared file system");
        write_here(own, target, runtime);
        return std::vector<char>(own.size());
      });
  if (leads(runtime)) write_here({last}, target, runtime);
  from_leader(runtime, "the last file is written");
}

}  // namespace

void write_files(const OutputPlan& plan, const WriteTarget& target, const Runtime& runtime) {
  FileList files;
  files.reserve(plan.size());
  for (const PlannedFile& file : plan) files.push_back(&file);
  runtime.crew != nullptr ? write_among_ranks(files, target, runtime)
                          : write_here(files, target, runtime);
}

}  // namespace ckpt

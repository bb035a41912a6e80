#include "engine/write_engine.h"

#include <unistd.h>

#include <algorithm>

#include "base/bytes.h"
#include "base/limits.h"
#include "engine/block_filler.h"
#include "runtime/rank_group.h"
#include "runtime/workers.h"
#include "storage/remote/reading/bulk_reads.h"

namespace ckpt {
namespace {

/// One file being written. Whoever has a block first creates it; whoever is done last closes it.
class OutputFile {
 public:
  OutputFile(const PlannedFile& planned, OutputFolder& output, std::size_t block_size,
             bool in_order)
      : planned_(planned),
        output_(output),
        block_size_(block_size),
        in_order_(in_order),
        filler_(planned.bytes, block_size),
        blocks_left_(BlockFiller::block_count(planned.bytes, block_size)) {}

  /// Returns the bytes written.
  std::size_t write_block(std::uint64_t index, std::byte* buffer) {
    const std::span<std::byte> block = filler_.block_in(buffer, index);
    const auto write = [&] { writer().write_at(index * block_size_, block); };
    if (!(in_order_ ? filler_.fill(index, block, write) : filler_.fill(index, block))) return 0;
    if (!in_order_) write();
    if (--blocks_left_ == 0) writer().finish();
    return block.size();
  }

 private:
  FileWriter& writer() {
    const std::lock_guard lock(mutex_);
    if (!writer_) writer_ = output_.create(planned_.path, planned_.bytes.size());
    return *writer_;
  }

  const PlannedFile& planned_;
  OutputFolder& output_;
  std::size_t block_size_;
  bool in_order_;
  BlockFiller filler_;
  std::atomic<std::uint64_t> blocks_left_;
  std::mutex mutex_;
  std::unique_ptr<FileWriter> writer_;
};

/// Writes a run of files, keeping state only for those that are under way.
class FileSetWriter {
 public:
  FileSetWriter(OutputFolder& output, const WriteStyle& style, const Runtime& runtime,
                Progress& progress)
      : output_(output),
        style_(style),
        runtime_(runtime),
        progress_(progress),
        block_size_(style.block_size != 0 ? round_up(style.block_size, FileWriter::kAlignment)
                                          : block_size_for(worker_count(runtime))),
        buffers_(block_size_ * worker_count(runtime)) {}

  void write(std::span<const PlannedFile* const> files) {
    const std::vector<Run> runs = runs_of(files);
    parallel_for(
        runtime_, runs.empty() ? 0 : runs.back().end_task, [&](std::size_t task, unsigned worker) {
          const auto run = std::partition_point(
              runs.begin(), runs.end(), [&](const Run& each) { return each.end_task <= task; });
          const std::uint64_t first = run == runs.begin() ? 0 : run[-1].end_task;
          for (const PlannedFile* file : run->files) {
            progress_.advance(
                claim(*file, run->end_task - first)
                    ->write_block(task - first, buffers_.data() + worker * block_size_));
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
    const std::uint64_t small = std::min<std::uint64_t>(64 * kKiB, block_size_);
    const std::size_t most = style_.small_files_per_task;
    std::vector<Run> runs;
    for (std::uint64_t tasks = 0; !files.empty(); files = files.subspan(runs.back().files.size())) {
      std::size_t count = 0;
      while (count < std::min(most, files.size()) && files[count]->bytes.size() <= small) ++count;
      tasks += BlockFiller::block_count(files[0]->bytes, block_size_);
      runs.push_back({files.first(std::max<std::size_t>(count, 1)), tasks});
    }
    return runs;
  }

  std::shared_ptr<OutputFile> claim(const PlannedFile& planned, std::uint64_t blocks) {
    const std::lock_guard lock(mutex_);
    auto& [file, claimed] = under_way_[&planned];
    if (!file) file = std::make_shared<OutputFile>(planned, output_, block_size_, style_.in_order);
    std::shared_ptr<OutputFile> result = file;
    if (++claimed == blocks) under_way_.erase(&planned);
    return result;
  }

  OutputFolder& output_;
  WriteStyle style_;
  const Runtime& runtime_;
  Progress& progress_;
  std::size_t block_size_;
  Buffer buffers_;
  std::mutex mutex_;
  std::map<const PlannedFile*, std::pair<std::shared_ptr<OutputFile>, std::uint64_t>> under_way_;
};

using FileList = std::vector<const PlannedFile*>;

void write_here(const FileList& plan, OutputFolder& output, const Runtime& runtime) {
  if (plan.empty()) return;
  std::uint64_t total = 0;
  for (const PlannedFile* file : plan) total += file->bytes.size();
  WriteStyle style = output.begin(plan.size(), total);
  Runtime writers = runtime;
  if (runtime.threads == 0) writers.threads = std::max(worker_count(runtime), style.fewest_workers);
  // An output that asks for its own size of block has chosen its workers to fit the memory too.
  if (style.block_size == 0 && has_remote_sources() &&
      std::ranges::any_of(plan, [](const PlannedFile* file) {
        return any_reads_remotely(file->bytes.sources());
      })) {
    if (runtime.threads == 0)
      writers.threads = std::max(writers.threads, worker_count(for_remote_reads(runtime)));
    style.block_size = remote_block_size(writers);
  }
  if (style.most_workers != 0)
    writers.threads = std::min(worker_count(writers), style.most_workers);
  Progress progress(runtime, "writing", total);
  FileSetWriter writer(output, style, writers, progress);
  writer.write(std::span(plan).first(plan.size() - 1));
  writer.write(std::span(plan).last(1));
  output.finish();
}

void write_among_ranks(FileList files, OutputFolder& output, const Runtime& runtime) {
  const PlannedFile* last = files.back();
  files.pop_back();
  share_out(
      runtime, "write", files, [](const PlannedFile* file) { return file->bytes.size(); },
      [&](const FileList& own) {
        write_here(own, output, runtime);
        return std::vector<char>(own.size());
      });
  if (leads(runtime)) write_here({last}, output, runtime);
  from_leader(runtime, "the last file is written");
}

}  // namespace

void write_files(const OutputPlan& plan, OutputFolder& output, const Runtime& runtime) {
  FileList files;
  files.reserve(plan.size());
  for (const PlannedFile& file : plan) files.push_back(&file);
  runtime.crew != nullptr ? write_among_ranks(files, output, runtime)
                          : write_here(files, output, runtime);
}

}  // namespace ckpt

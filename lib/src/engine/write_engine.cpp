#include "engine/write_engine.h"

#include <unistd.h>

#include <algorithm>
#include <numeric>

#include "base/bytes.h"
#include "base/limits.h"
#include "engine/output_file.h"
#include "runtime/rank_group.h"
#include "runtime/workers.h"
#include "storage/remote/reading/bulk_reads.h"

namespace ckpt {
namespace {

/// Writes a run of files, keeping state only for those that are under way.
class FileSetWriter {
 public:
  FileSetWriter(OutputFolder& output, const WriteStyle& style, Sharing sharing,
                const Runtime& runtime, Progress& progress)
      : output_(output),
        style_(style),
        sharing_(sharing),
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
            const OutputFile::Done done =
                claim(*file, run->end_task - first)
                    ->write_block(task - first, buffers_.data() + worker * block_size_);
            shared_ += done.shared;
            progress_.advance(done.bytes);
          }
        });
  }

  std::uint64_t shared() const { return shared_; }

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
    if (!file)
      file = std::make_shared<OutputFile>(
          planned, output_,
          OutputFile::Way{block_size_, style_.in_order, sharing_ == Sharing::allowed});
    std::shared_ptr<OutputFile> result = file;
    if (++claimed == blocks) under_way_.erase(&planned);
    return result;
  }

  OutputFolder& output_;
  WriteStyle style_;
  Sharing sharing_;
  const Runtime& runtime_;
  Progress& progress_;
  std::size_t block_size_;
  Buffer buffers_;
  std::atomic<std::uint64_t> shared_ = 0;
  std::mutex mutex_;
  std::map<const PlannedFile*, std::pair<std::shared_ptr<OutputFile>, std::uint64_t>> under_way_;
};

using FileList = std::vector<const PlannedFile*>;

std::uint64_t write_here(const FileList& plan, OutputFolder& output, const Runtime& runtime,
                         Sharing sharing) {
  if (plan.empty()) return 0;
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
  FileSetWriter writer(output, style, sharing, writers, progress);
  writer.write(std::span(plan).first(plan.size() - 1));
  writer.write(std::span(plan).last(1));
  output.finish();
  return writer.shared();
}

std::uint64_t write_among_ranks(FileList files, OutputFolder& output, const Runtime& runtime,
                                Sharing sharing) {
  const PlannedFile* last = files.back();
  files.pop_back();
  std::vector<std::uint64_t> shared = share_out(
      runtime, "write", files, [](const PlannedFile* file) { return file->bytes.size(); },
      [&](const FileList& own) {
        // Only the sum counts, so a rank's first file stands for all of its files.
        std::vector<std::uint64_t> by_file(own.size());
        if (!own.empty()) by_file[0] = write_here(own, output, runtime, sharing);
        return by_file;
      });
  if (leads(runtime)) shared.push_back(write_here({last}, output, runtime, sharing));
  from_leader(runtime, "the last file is written");
  return std::reduce(shared.begin(), shared.end());
}

}  // namespace

std::uint64_t write_files(const OutputPlan& plan, OutputFolder& output, const Runtime& runtime,
                          Sharing sharing) {
  FileList files;
  files.reserve(plan.size());
  for (const PlannedFile& file : plan) files.push_back(&file);
  return runtime.crew != nullptr ? write_among_ranks(files, output, runtime, sharing)
                                 : write_here(files, output, runtime, sharing);
}

}  // namespace ckpt

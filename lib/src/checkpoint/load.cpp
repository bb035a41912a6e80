#include "ckpt/load.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/error.h"
#include "base/limits.h"
#include "model/tensor.h"
#include "runtime/job.h"
#include "sources/checksummed.h"
#include "storage/range_reader.h"
#include "storage/remote/reading/bulk_reads.h"

namespace ckpt {
namespace {

// Whole large pages of the destination, so that no two workers wait for the same one.
constexpr std::size_t kLoadBlock = 2 * kLargePage;

struct LoadPart {
  SourceRead read;
  const std::string* name;
};

/// Tasks of about one block: a part of a large read, or several small reads.
class LoadTasks {
 public:
  LoadTasks(std::span<const DataRead> reads, std::size_t block) {
    std::size_t filled = block;
    for (const DataRead& read : reads) {
      for (std::size_t at = 0; at < read.out.size(); at += block) {
        const std::span<std::byte> out =
            read.out.subspan(at, std::min(block, read.out.size() - at));
        // A bias goes along with its weight.
        if (filled + out.size() > block + block / 8 || starts_.empty()) {
          starts_.push_back(parts_.size());
          filled = 0;
        }
        filled += out.size();
        parts_.push_back({{read.data.get(), read.offset + at, out}, &read.name});
      }
    }
    starts_.push_back(parts_.size());
  }

  std::size_t size() const { return starts_.size() - 1; }
  std::span<const LoadPart> operator[](std::size_t task) const {
    return std::span(parts_).subspan(starts_[task], starts_[task + 1] - starts_[task]);
  }

 private:
  std::vector<LoadPart> parts_;
  std::vector<std::size_t> starts_;
};

void fetch_parts(std::span<const LoadPart> parts) {
  std::vector<SourceRead> reads;
  reads.reserve(parts.size());
  for (const LoadPart& part : parts) reads.push_back(part.read);
  in_tensor(parts.size() == 1 ? *parts[0].name : "", [&] { read_together(reads); });
}

void copy_parts(std::span<const LoadPart> parts, ReadBuffers& buffers, unsigned worker) {
  for (const LoadPart& part : parts) {
    const SourceRead& read = part.read;
    in_tensor(*part.name, [&] {
      RangeReader(*read.source, read.offset, read.out.size(), buffers, worker).copy_to(read.out);
    });
  }
}

}  // namespace

void read_data(std::span<const DataRead> reads, const Runtime& runtime) {
  const JobScope scope(runtime);
  std::uint64_t total = 0;
  bool remote = false;
  for (const DataRead& read : reads) {
    check_range(*read.data, read.offset, read.out.size());
    total += read.out.size();
    remote = remote || reads_remotely(*read.data);
  }
  // Less is left to the reading ahead, which takes the next tensors along.
  const bool planned = remote && total > kLoadBlock;
  const LoadTasks tasks(reads, planned && total < 8 * kLoadBlock ? kMiB : kLoadBlock);
  const Runtime readers = planned ? for_remote_reads(runtime) : runtime;
  ReadBuffers buffers(readers, 1);
  Progress progress(runtime, "reading", total);
  parallel_for(readers, tasks.size(), [&](std::size_t task, unsigned worker) {
    planned ? fetch_parts(tasks[task]) : copy_parts(tasks[task], buffers, worker);
    for (const LoadPart& part : tasks[task]) progress.advance(part.read.out.size());
  });
}

void check_data(const SourcePtr& data, Unread unread, const Runtime& runtime) {
  const JobScope scope(runtime);
  const Tensor holder{.shape = {}, .strides = {}, .storage = data};
  for (const ChecksummedSource* record : records_behind(holder)) {
    if (unread == Unread::read || record->is_read_through()) record->check(runtime);
  }
}

}  // namespace ckpt

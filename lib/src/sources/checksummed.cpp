#include "sources/checksummed.h"

#include <algorithm>
#include <typeinfo>
#include <unordered_set>

#include "base/crc32.h"
#include "base/crc32c.h"
#include "base/error.h"
#include "base/text.h"
#include "runtime/workers.h"
#include "sources/element_source.h"
#include "storage/range_reader.h"
#include "storage/remote/reading/bulk_reads.h"

namespace ckpt {
namespace {

// Scattered small reads, as for a transposed view, cost more to note than to read again.
constexpr std::size_t kSmallestNoted = 32 * kKiB;
constexpr std::size_t kMostSmallNotes = 256;
constexpr std::uint64_t kGapTask = 4 * kMiB;

// Slices that are joined again lead to one source by many ways.
void add_records(const Source* source, std::vector<const ChecksummedSource*>& records,
                 std::unordered_set<const Source*>& seen_joins) {
  const auto* derived = dynamic_cast<const DerivedSource*>(source);
  if (derived == nullptr) return;
  if (typeid(*derived) == typeid(ChecksummedSource))
    return records.push_back(static_cast<const ChecksummedSource*>(derived));
  const DerivedSource::Inputs inputs = derived->inputs();
  if (inputs.size() > 1 && !seen_joins.insert(source).second) return;
  for (const Source* input : inputs) add_records(input, records, seen_joins);
}

class Copy final : public DerivedSource, public Foretelling {
 public:
  Copy(SourcePtr copy, SourcePtr original)
      : copy_(std::move(copy)), original_(std::move(original)) {}

  std::uint64_t size() const override { return copy_->size(); }
  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    copy_->read(offset, out);
  }
  void foretell(ByteRange range, RemoteRanges& ranges) const override {
    ckpt::foretell(*copy_, range, ranges);
  }
  Inputs inputs() const override { return {original_.get()}; }

 private:
  SourcePtr copy_;
  SourcePtr original_;
};

}  // namespace

std::vector<const ChecksummedSource*> records_behind(const Tensor& tensor) {
  std::vector<const ChecksummedSource*> records;
  std::unordered_set<const Source*> seen_joins;
  add_records(tensor.storage.get(), records, seen_joins);
  return records;
}

SourcePtr with_records_of(const Tensor& original, SourcePtr copy) {
  if (records_behind(original).empty()) return copy;
  return std::make_shared<Copy>(std::move(copy), original.storage);
}

ChecksummedSource::ChecksummedSource(SourcePtr data, std::uint32_t recorded, std::string record,
                                     std::shared_ptr<const std::string> file, CrcKind kind)
    : data_(std::move(data)),
      recorded_(recorded),
      kind_(kind),
      record_(std::move(record)),
      file_(std::move(file)) {}

void ChecksummedSource::read(std::uint64_t offset, std::span<std::byte> out) const {
  bool worth_noting = out.size() >= std::min<std::uint64_t>(kSmallestNoted, size() / 2);
  // In steps, so that each is still in the cache for its CRC.
  std::size_t step = 256 * kKiB;
  if (reads_remotely(*data_)) {
    // But a long read makes one request, and what goes unnoted is fetched again.
    step = out.size();
    const std::lock_guard lock(mutex_);
    worth_noting = worth_noting || noted_.size() < kMostSmallNotes;
  }
  for (std::size_t done = 0; done < out.size(); done += step) {
    const std::span<std::byte> part = out.subspan(done, std::min(step, out.size() - done));
    data_->read(offset + done, part);
    if (worth_noting) note(offset + done, part);
  }
}

// The caller holds the mutex.
void ChecksummedSource::list_gaps(std::uint64_t begin, std::uint64_t end,
                                  std::vector<Gap>& gaps) const {
  auto next = noted_.upper_bound(begin);
  if (next != noted_.begin()) begin = std::max(begin, std::prev(next)->second.end);
  for (; begin < end; ++next) {
    const std::uint64_t stop = next == noted_.end() ? end : std::min(end, next->first);
    if (begin < stop) gaps.push_back({this, begin, stop});
    if (next == noted_.end()) break;
    begin = next->second.end;
  }
}

void ChecksummedSource::note(std::uint64_t offset, std::span<const std::byte> data) const {
  const auto crc_of = kind_ == CrcKind::crc32 ? crc32_of : crc32c_of;
  std::vector<Gap> gaps;
  std::unique_lock lock(mutex_);
  list_gaps(offset, offset + data.size(), gaps);
  for (const Gap& gap : gaps) {
    lock.unlock();
    const std::uint32_t crc = crc_of(data.subspan(gap.begin - offset, gap.end - gap.begin));
    lock.lock();
    std::vector<Gap> still;
    list_gaps(gap.begin, gap.end, still);
    if (still.size() == 1 && still[0].begin == gap.begin && still[0].end == gap.end) {
      insert(gap.begin, {gap.end, crc});
    }
  }
}

// The caller holds the mutex.
void ChecksummedSource::insert(std::uint64_t begin, Stretch stretch) const {
  const auto join_crcs = kind_ == CrcKind::crc32 ? crc32_joined : crc32c_joined;
  if (const auto after = noted_.find(stretch.end); after != noted_.end()) {
    stretch = {after->second.end,
               join_crcs(stretch.crc, after->second.crc, after->second.end - after->first)};
    noted_.erase(after);
  }
  const auto next = noted_.lower_bound(begin);
  if (next != noted_.begin() && std::prev(next)->second.end == begin) {
    Stretch& before = std::prev(next)->second;
    before = {stretch.end, join_crcs(before.crc, stretch.crc, stretch.end - begin)};
  } else {
    noted_.emplace_hint(next, begin, stretch);
  }
}

std::string ChecksummedSource::mismatch_message(std::string_view checkpoint) const {
  return fmt::format("checksum mismatch: the data of record {}{} does not match its {}",
                     quote(record_), file_ && *file_ != checkpoint ? " in " + quote(*file_) : "",
                     kind_ == CrcKind::crc32 ? "CRC-32" : "CRC-32C");
}

void ChecksummedSource::check(const Runtime& runtime) const {
  if (!find_damaged({this}, runtime).empty())
    fail_at(ErrorKind::damaged, mismatch_message(file_ ? *file_ : ""), file_ ? *file_ : "", {},
            ErrorCode::checksum);
}

bool ChecksummedSource::is_begun() const {
  const std::lock_guard lock(mutex_);
  return !noted_.empty();
}

bool ChecksummedSource::is_read_through() const {
  const std::lock_guard lock(mutex_);
  return noted_.contains(0) && noted_.begin()->second.end == size();
}

bool ChecksummedSource::matches() const {
  const std::lock_guard lock(mutex_);
  return (noted_.empty() ? 0 : noted_.begin()->second.crc) == recorded_;
}

std::vector<const ChecksummedSource*> ChecksummedSource::find_damaged(
    const std::vector<const ChecksummedSource*>& sources, const Runtime& runtime) {
  // One round does it, unless another thread's reads get in the way of our notes.
  while (true) {
    std::vector<Gap> gaps;
    std::uint64_t total = 0;
    for (const ChecksummedSource* source : sources) {
      const std::lock_guard lock(source->mutex_);
      for (std::uint64_t at = 0; at < source->size(); at += kGapTask) {
        source->list_gaps(at, std::min(at + kGapTask, source->size()), gaps);
      }
    }
    if (gaps.empty()) break;
    for (const Gap& gap : gaps) total += gap.end - gap.begin;
    Progress progress(runtime, "checking", total);
    const bool remote = std::ranges::any_of(
        gaps, [](const Gap& gap) { return reads_remotely(*gap.source->data_); });
    const Runtime readers = remote ? for_remote_reads(runtime) : runtime;
    ReadBuffers buffers(readers, 1);
    const auto fill_gap = [&](std::size_t index, unsigned worker) {
      const Gap& gap = gaps[index];
      RangeReader reader(*gap.source->data_, gap.begin, gap.end - gap.begin, buffers, worker);
      for (std::uint64_t at = gap.begin; at < gap.end; at += kScratchBytes)
        gap.source->note(at, reader.next(std::min<std::uint64_t>(kScratchBytes, gap.end - at)));
      reader.finish();
      progress.advance(gap.end - gap.begin);
    };
    const auto reads_of = [&](std::size_t index, RemoteRanges& ranges) {
      foretell(*gaps[index].source->data_, {gaps[index].begin, gaps[index].end}, ranges);
    };
    remote ? parallel_reads(readers, gaps.size(), reads_of, fill_gap)
           : parallel_for(readers, gaps.size(), fill_gap);
  }
  std::vector<const ChecksummedSource*> damaged = sources;
  std::erase_if(damaged, [](const ChecksummedSource* source) { return source->matches(); });
  return damaged;
}

}  // namespace ckpt

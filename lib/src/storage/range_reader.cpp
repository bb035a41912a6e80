#include "storage/range_reader.h"

#include <fcntl.h>

#include <algorithm>

#include "base/bytes.h"
#include "base/error.h"
#include "base/limits.h"
#include "storage/local/file_system.h"

namespace ckpt {
namespace {

// Below this, ordinary reads are as fast.
constexpr std::size_t kLongRange = 512 * kKiB;
// Below this, a buffer's large page takes longer to clear than the range to read.
constexpr std::size_t kShortRange = 128 * kKiB;

void require_as_seen(const Mapping& mapping, const Source& source, std::uint64_t end) {
  mapping.require_intact();
  // An ordinary read fails if the file has been written to.
  std::byte last{};
  source.read(end - 1, {&last, 1});
}

}  // namespace

ReadBuffers::ReadBuffers(const Runtime& runtime, unsigned slots_per_worker)
    : slots_(slots_per_worker * worker_count(runtime)),
      block_size_(block_size_for(slots_)),
      may_map_(may_map_files(runtime, slots_)) {}

std::byte* ReadBuffers::buffer(unsigned slot) {
  const std::size_t size = block_size_ + 2 * kDirectAlignment;
  std::call_once(made_, [&] { buffer_.emplace(slots_ * size); });
  return buffer_.value().data() + slot * size;
}

RangeReader::RangeReader(const Source& source, std::uint64_t begin, std::size_t size,
                         ReadBuffers& buffers, unsigned slot)
    : source_(source),
      position_(begin),
      end_(begin + size),
      block_size_(std::min(size, buffers.block_size())),
      small_buffer_(size < kShortRange ? std::make_unique_for_overwrite<std::byte[]>(size)
                                       : nullptr),
      buffer_(small_buffer_ ? small_buffer_.get() : buffers.buffer(slot)) {
  const auto place = size >= kLongRange ? place_of(source, begin) : std::nullopt;
  if (!place) return;
  Mapping& mapping = mapping_.emplace(*place, size);
  // Two pages stand for the range, away from the edges, which the neighbours' reads bring in.
  const std::size_t sample = size / 2;
  const std::size_t mark = size - size / 8;
  if (!mapping.is_cached(mark)) {
    // Filling the cache takes several times as long as a direct read, and most files are checked
    // once. One page is left as a mark, so that a range which is wanted again does get cached.
    start_direct(*place);
    ::posix_fadvise(place->file->number(), static_cast<off_t>(place->offset + mark), 1,
                    POSIX_FADV_WILLNEED);
  } else if (buffers.may_map() && mapping.is_cached(sample)) {
    ahead_ = mapping.expose();
  }
}

void RangeReader::start_direct(const FilePlace& place) {
  if (block_size_ < kLongRange || !place.file->is_local()) return;
  direct_file_ = place.file->reopened_for_direct_reads();
  source_in_file_ = place.offset - position_;
}

// On any trouble it gives up. Ordinary reads then overcome that, or report it.
void RangeReader::read_direct_block() {
  const std::uint64_t offset = source_in_file_ + position_;
  const std::size_t lead = offset % kDirectAlignment;
  const std::size_t size = std::min<std::uint64_t>(block_size_, end_ - position_);
  const std::span<std::byte> pages(buffer_, round_up(lead + size, kDirectAlignment));
  if (file_system().read_at(direct_file_.number(), pages, offset - lead) >=
      static_cast<ssize_t>(lead + size)) {
    ahead_ = pages.subspan(lead, size);
  } else {
    direct_file_ = {};
  }
}

std::span<const std::byte> RangeReader::next(std::size_t size) {
  if (ahead_.size() < size && direct_file_.is_open()) read_direct_block();
  std::span<const std::byte> part(buffer_, size);
  if (ahead_.size() < size) {
    ahead_ = {};
    source_.read(position_, {buffer_, size});
  } else {
    part = ahead_.first(size);
    ahead_ = ahead_.subspan(size);
    note_seen(source_, position_, part);
  }
  position_ += size;
  return part;
}

void RangeReader::copy_to(std::span<std::byte> out) {
  // An ordinary read needs no buffer in between.
  if (!direct_file_.is_open()) return source_.read(position_, out);
  for (std::size_t at = 0; at < out.size(); at += kShortRange)
    std::ranges::copy(next(std::min(kShortRange, out.size() - at)), &out[at]);
  finish();
}

void RangeReader::finish() const {
  if (mapping_) require_as_seen(*mapping_, source_, end_);
}

bool look_in_cache(const Source& source, ByteRange range,
                   const std::function<void(const std::byte*)>& look) {
  const std::optional<FilePlace> place = place_of(source, range.begin);
  if (!place) return false;
  Mapping mapping(*place, range.size());
  if (!mapping.is_cached(range.size() / 2)) return false;
  const std::span<const std::byte> bytes = mapping.expose();
  if (bytes.empty()) return false;
  look(bytes.data());
  require_as_seen(mapping, source, range.end);
  return true;
}

}  // namespace ckpt

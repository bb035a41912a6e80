#include "engine/output_plan.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <utility>

#include "storage/remote/reading/bulk_reads.h"

namespace ckpt {

void PlannedBytes::append(std::string_view bytes) {
  if (bytes.empty()) return;
  const std::uint64_t last_begin = segments_.size() < 2 ? 0 : segments_.end()[-2].end;
  if (segments_.empty() || segments_.back().source ||
      segments_.back().literal_offset + (size_ - last_begin) != literals_.size()) {
    segments_.push_back({size_, literals_.size(), nullptr});
  }
  literals_ += bytes;
  segments_.back().end = size_ += bytes.size();
}

void PlannedBytes::append(SourcePtr source) {
  if (source->size() == 0) return;
  size_ += source->size();
  segments_.push_back({size_, 0, std::move(source)});
}

void PlannedBytes::append(const PlannedBytes& other) {
  for (const ChecksumField& field : other.checksum_fields_)
    checksum_fields_.push_back({size_ + field.offset, checksum_ranges_.size() + field.range});
  for (const ByteRange& range : other.checksum_ranges_)
    checksum_ranges_.push_back({size_ + range.begin, size_ + range.end});
  // Parts often differ only in their sources, as zip files of tensors of one shape do. What was
  // stored for a recent one then serves again.
  const auto append_or_repeat = [&](std::string_view bytes) {
    constexpr std::size_t kWorthASegment = 128;
    constexpr std::size_t kRecentSegments = 128;
    if (bytes.size() < kWorthASegment) return append(bytes);
    const auto recent = std::span(segments_).last(std::min(segments_.size(), kRecentSegments));
    const auto same = std::find_if(recent.rbegin(), recent.rend(), [&](const Segment& each) {
      return !each.source &&
             std::string_view(literals_).substr(each.literal_offset).starts_with(bytes);
    });
    const std::size_t offset = same != recent.rend() ? same->literal_offset : literals_.size();
    if (offset == literals_.size()) literals_ += bytes;
    size_ += bytes.size();
    segments_.push_back({size_, offset, nullptr});
  };
  std::uint64_t begin = 0;
  for (const Segment& segment : other.segments_) {
    if (segment.source) {
      append(segment.source);
    } else {
      append_or_repeat(
          std::string_view(other.literals_).substr(segment.literal_offset, segment.end - begin));
    }
    begin = segment.end;
  }
}

std::size_t PlannedBytes::checksum_since(std::uint64_t begin) {
  checksum_ranges_.push_back({begin, size_});
  return checksum_ranges_.size() - 1;
}

void PlannedBytes::append_checksum(std::size_t range) {
  checksum_fields_.push_back({size_, range});
  append_number<std::uint32_t>(0);
}

void PlannedBytes::keep_only_size() {
  const PlannedBytes freed = std::exchange(*this, {});
  size_ = freed.size_;
}

std::vector<const Source*> PlannedBytes::sources() const {
  std::vector<const Source*> all;
  for (const Segment& segment : segments_) {
    if (segment.source) all.push_back(segment.source.get());
  }
  return all;
}

std::vector<UnchangedRange> PlannedBytes::unchanged_ranges(ByteRange within,
                                                           Certainty certainty) const {
  std::vector<UnchangedRange> ranges;
  if (within.size() < kSmallestShared) return ranges;
  const auto drop_last_if_small = [&] {
    if (!ranges.empty() && ranges.back().place.size() < kSmallestShared) ranges.pop_back();
  };
  auto segment = std::ranges::upper_bound(segments_, within.begin, {}, &Segment::end);
  for (std::uint64_t at = within.begin; at < within.end; at = segment++->end) {
    if (!segment->source) continue;
    const std::uint64_t inside = at - (segment->end - segment->source->size());
    const std::optional<Origin> origin = origin_of(*segment->source, inside, certainty);
    if (!origin) continue;
    const std::uint64_t end = std::min(segment->end, within.end);
    UnchangedRange* last = ranges.empty() ? nullptr : &ranges.back();
    if (last != nullptr && last->place.end == at && last->origin.file == origin->file &&
        last->origin.offset + last->place.size() == origin->offset) {
      last->place.end = end;
    } else {
      drop_last_if_small();
      ranges.push_back({{at, end}, *origin});
    }
  }
  drop_last_if_small();
  return ranges;
}

std::uint64_t PlannedBytes::padding_to_line_up(std::uint64_t offset, std::uint64_t step) const {
  std::map<std::uint64_t, std::uint64_t> gains;
  for (const auto& [place, origin] : unchanged_ranges({0, size_}, Certainty::likely)) {
    const std::uint64_t padding = (origin.offset - offset - place.begin) % kClonedBlock;
    if (padding % step == 0) gains[padding] += place.size();
  }
  const auto best = std::ranges::max_element(gains, {}, &decltype(gains)::value_type::second);
  return best != gains.end() ? best->first : 0;
}

void PlannedBytes::read(std::uint64_t offset, std::span<std::byte> out) const {
  auto segment = std::partition_point(segments_.begin(), segments_.end(),
                                      [&](const Segment& each) { return each.end <= offset; });
  const bool may_be_remote = has_remote_sources();
  std::vector<SourceRead> reads;
  for (; !out.empty(); ++segment) {
    const std::uint64_t inside = offset - (segment == segments_.begin() ? 0 : segment[-1].end);
    const std::span<std::byte> part = out.first(std::min(out.size(), segment->end - offset));
    if (segment->source && may_be_remote) {
      reads.push_back({segment->source.get(), inside, part});
    } else if (segment->source) {
      segment->source->read(inside, part);
    } else {
      std::memcpy(part.data(), literals_.data() + segment->literal_offset + inside, part.size());
    }
    offset += part.size();
    out = out.subspan(part.size());
  }
  if (!reads.empty()) read_together(reads);
}

}  // namespace ckpt

#include "codecs/zip_headers.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <optional>
#include <utility>

#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"
#include "codecs/zip_format.h"
#include "model/tensor.h"
#include "sources/basic.h"
#include "sources/remote/located_later.h"
#include "storage/sharing.h"

namespace ckpt {
namespace {

std::uint64_t data_start_of(const Source& file, const ZipEntry& entry) {
  const std::string header = read_string(file, entry.header_offset, checked_header_size(entry));
  if (!header.starts_with(zip::kLocalHeader) || !header.ends_with(entry.name) ||
      load<std::uint16_t>(&header[26]) != entry.name.size()) {
    fail_damaged("the header of zip member {} at byte {} is corrupt", quote(entry.name),
                 entry.header_offset);
  }
  const std::uint64_t start =
      entry.header_offset + header.size() + load<std::uint16_t>(&header[28]);
  check_range(file, start, entry.stored_size);
  return start;
}

std::uint64_t name_end_of(const ZipEntry& entry) {
  return entry.header_offset + checked_header_size(entry);
}

// What lies between its name and `next`, other than its data.
std::optional<std::uint64_t> slack_of(const ZipEntry& entry, std::uint64_t next) {
  if (entry.header_offset >= next || name_end_of(entry) > next ||
      entry.stored_size > next - name_end_of(entry))
    return std::nullopt;
  return next - name_end_of(entry) - entry.stored_size;
}

/// How a file's writer fills the slack of a member, as its first member shows.
class WritersHabit {
 public:
  WritersHabit(const Source& file, const ZipEntry& first, std::uint64_t next) {
    const std::uint64_t start = data_start_of(file, first);
    alignment_ = std::max(kTorchAlignment, std::uint64_t{1} << std::countr_zero(start));
    extras_ = start - name_end_of(first);
    const auto slack = slack_of(first, next);
    if (slack && *slack >= extras_ && *slack - extras_ <= kLongestZipDescriptor &&
        !aligned_start(first, *slack))
      fixed_slack_ = slack;
  }

  /// Unset if the slack may hide bytes that belong to no member.
  std::optional<std::uint64_t> likely_start(const ZipEntry& entry, std::uint64_t slack) const {
    if (slack == fixed_slack_) return name_end_of(entry) + extras_;
    if (const auto start = aligned_start(entry, slack)) return start;
    if (slack > kLongestZipDescriptor) return std::nullopt;
    return name_end_of(entry) + (has_descriptor(entry) ? 0 : slack);
  }

 private:
  static constexpr std::uint64_t kTorchAlignment = 64;

  static bool has_descriptor(const ZipEntry& entry) { return (entry.flags & 8) != 0; }

  std::optional<std::uint64_t> aligned_start(const ZipEntry& entry, std::uint64_t slack) const {
    const bool large = std::max(entry.size, entry.header_offset) >= zip::kSeeZip64;
    const std::uint64_t fields = large ? 32 : 4;
    for (const std::uint64_t descriptor :
         {std::uint64_t{0}, std::uint64_t{16}, std::uint64_t{24}}) {
      if (descriptor > slack) break;
      const std::uint64_t extras = slack - descriptor;
      const std::uint64_t start = name_end_of(entry) + extras;
      for (const std::uint64_t alignment : {kTorchAlignment, alignment_}) {
        if (start % alignment == 0 && extras < alignment + fields) return start;
      }
      // Our own writer pads a large member further, to line it up for cloning.
      if (entry.size >= kSmallestShared && descriptor > 0 && start % kTorchAlignment == 0 &&
          extras < kClonedBlock + fields)
        return start;
    }
    return std::nullopt;
  }

  std::uint64_t alignment_ = kTorchAlignment;
  std::uint64_t extras_ = 0;
  std::optional<std::uint64_t> fixed_slack_;
};

// A check of the file reads every member that has a CRC, and every storage of torch's.
bool is_read_by_checks(const ZipEntry& entry) {
  return entry.crc != 0 || entry.name.find("/data/") != std::string::npos;
}

}  // namespace

std::uint64_t checked_header_size(const ZipEntry& entry) {
  return zip::kLocalHeaderSize + entry.name.size();
}

StoredMember locate_member(const SourcePtr& file, const ZipEntry& entry) {
  const std::uint64_t start = data_start_of(*file, entry);
  return {slice(file, start, entry.stored_size), start};
}

std::vector<StoredMember> defer_members(const SourcePtr& file, const std::vector<ZipEntry>& entries,
                                        std::uint64_t directory_offset) {
  std::vector<StoredMember> members(entries.size());
  if (entries.size() < 2) return members;
  std::vector<std::size_t> order(entries.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t index) { return entries[index].header_offset; });
  const auto next_after = [&](std::size_t rank) {
    return rank + 1 < order.size()
               ? std::min(entries[order[rank + 1]].header_offset, directory_offset)
               : directory_offset;
  };
  const WritersHabit habit(*file, entries[order[0]], next_after(0));
  // Nobody reads an empty member, so its header is checked with that of the next one.
  std::vector<std::pair<std::size_t, std::uint64_t>> empty;
  for (std::size_t rank = 1; rank < order.size(); ++rank) {
    const ZipEntry& entry = entries[order[rank]];
    const auto slack = slack_of(entry, next_after(rank));
    const auto start = slack ? habit.likely_start(entry, *slack) : std::nullopt;
    if (start && entry.size == 0) {
      empty.emplace_back(order[rank], *start);
      continue;
    }
    const auto before = std::exchange(empty, {});
    if (!start || !is_read_by_checks(entry)) continue;
    std::vector<ZipEntry> checked;
    checked.reserve(before.size() + 1);
    for (const auto& [index, its_start] : before) {
      members[index] = {slice(file, its_start, entries[index].stored_size), its_start};
      checked.push_back(entries[index]);
    }
    checked.push_back(entry);
    const LikelyPlace place{checked[0].header_offset, *start, entry.stored_size};
    const auto locate = [checked = std::move(checked)](const Source& whole) {
      std::uint64_t last_start = 0;
      for (const ZipEntry& each : checked) last_start = data_start_of(whole, each);
      return last_start;
    };
    members[order[rank]] = {located_later(file, place, locate), *start};
  }
  return members;
}

}  // namespace ckpt

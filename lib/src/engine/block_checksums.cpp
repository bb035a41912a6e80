#include "engine/block_checksums.h"

#include <algorithm>

#include "base/crc32.h"

namespace ckpt {

BlockChecksums::BlockChecksums(const PlannedBytes& content)
    : content_(content), crcs_(content.checksum_ranges().size()) {}

std::vector<BlockChecksums::PartialCrc> BlockChecksums::measure(
    std::uint64_t offset, std::span<const std::byte> block) const {
  const auto& ranges = content_.checksum_ranges();
  const std::uint64_t end = offset + block.size();
  std::vector<PartialCrc> pieces;
  auto range = std::partition_point(ranges.begin(), ranges.end(),
                                    [&](const ByteRange& each) { return each.end <= offset; });
  for (; range != ranges.end() && range->begin < end; ++range) {
    const std::uint64_t from = std::max(range->begin, offset);
    const std::uint64_t size = std::min(range->end, end) - from;
    pieces.push_back({static_cast<std::size_t>(range - ranges.begin()),
                      crc32_of(block.subspan(from - offset, size)), size});
  }
  return pieces;
}

void BlockChecksums::fill_in(std::uint64_t offset, std::span<std::byte> block,
                             const std::vector<PartialCrc>& pieces) {
  for (const PartialCrc& piece : pieces) {
    crcs_[piece.range] = crc32_joined(crcs_[piece.range], piece.crc, piece.size);
  }
  const auto& fields = content_.checksum_fields();
  const std::uint64_t end = offset + block.size();
  auto field = std::partition_point(fields.begin(), fields.end(),
                                    [&](const auto& each) { return each.offset + 4 <= offset; });
  for (; field != fields.end() && field->offset < end; ++field) {
    // Byte by byte, since a field can straddle two blocks.
    for (std::uint64_t at = std::max(field->offset, offset); at < std::min(field->offset + 4, end);
         ++at) {
      block[at - offset] = static_cast<std::byte>(crcs_[field->range] >> 8 * (at - field->offset));
    }
  }
}

}  // namespace ckpt

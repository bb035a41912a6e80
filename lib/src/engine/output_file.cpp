#include "engine/output_file.h"

namespace ckpt {

OutputFile::OutputFile(const PlannedFile& planned, OutputFolder& output, const Way& way)
    : planned_(planned),
      output_(output),
      way_(way),
      filler_(planned.bytes, way.block_size),
      blocks_left_(BlockFiller::block_count(planned.bytes, way.block_size)) {
  if (way.in_order || planned.bytes.size() < kSmallestShared) way_.may_share = false;
}

OutputFile::Done OutputFile::write_block(std::uint64_t index, std::byte* buffer) {
  const std::span<std::byte> block = filler_.block_in(buffer, index);
  const std::optional<std::uint64_t> written = fill_and_write(index, block);
  if (!written) return {};
  if (--blocks_left_ == 0) writer().finish();
  return {block.size(), block.size() - *written};
}

// Returns the bytes that were not shared. Unset if another block failed.
std::optional<std::uint64_t> OutputFile::fill_and_write(std::uint64_t index,
                                                        std::span<std::byte> block) {
  const std::uint64_t offset = index * way_.block_size;
  if (way_.in_order) {
    if (!filler_.fill(index, block, [&] { writer().write_at(offset, block); })) return std::nullopt;
    return block.size();
  }
  // The file's CRCs need every byte, shared or not.
  const bool reads_all = !way_.may_share || !planned_.bytes.checksum_ranges().empty();
  if (reads_all && !filler_.fill(index, block)) return std::nullopt;
  const ByteRange whole{offset, offset + block.size()};
  std::uint64_t written = 0;
  for (const ByteRange& piece : way_.may_share ? writer().share(whole) : std::vector{whole}) {
    const std::span<std::byte> bytes = block.subspan(piece.begin - offset, piece.size());
    if (!reads_all) planned_.bytes.read(piece.begin, bytes);
    writer().write_at(piece.begin, bytes);
    written += piece.size();
  }
  return written;
}

FileWriter& OutputFile::writer() {
  const std::lock_guard lock(mutex_);
  if (writer_) return *writer_;
  NewFile file{planned_.path, planned_.bytes.size()};
  if (way_.may_share)
    file.unchanged = std::bind_front(&PlannedBytes::unchanged_ranges, &planned_.bytes);
  writer_ = output_.create(file);
  return *writer_;
}

}  // namespace ckpt

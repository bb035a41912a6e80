#include "storage/local/commit/cloning.h"

#include "base/bytes.h"
#include "storage/local/file_system.h"

namespace ckpt {
namespace {

static_assert(kClonedBlock % FileWriter::kAlignment == 0);

// Unset for any refusal. If the disk is full or failing, the write that follows says so.
std::optional<ByteRange> clone_whole_blocks(const UnchangedRange& range, const Descriptor& to) {
  const auto& [place, origin] = range;
  if (place.begin % kClonedBlock != origin.offset % kClonedBlock) return std::nullopt;
  const std::shared_ptr<const Descriptor> from = origin.file->descriptor();
  const ByteRange blocks{round_up(place.begin, kClonedBlock), place.end - place.end % kClonedBlock};
  const std::uint64_t offset = origin.offset + (blocks.begin - place.begin);
  if (!from || file_system().clone(from->number(), offset, to.number(), blocks) != 0)
    return std::nullopt;
  // A read fails if the file has been written to.
  std::byte last{};
  origin.file->read(offset + blocks.size() - 1, {&last, 1});
  return blocks;
}

}  // namespace

std::vector<ByteRange> clone_unchanged(const NewFile& file, const Descriptor& to) {
  std::vector<ByteRange> left;
  std::uint64_t done = 0;
  if (file.unchanged) {
    // What is only likely lies in a remote file, which cannot be cloned.
    for (const UnchangedRange& range : file.unchanged({0, file.size}, Certainty::likely)) {
      const std::optional<ByteRange> cloned = clone_whole_blocks(range, to);
      if (!cloned) continue;
      if (done < cloned->begin) left.push_back({done, cloned->begin});
      done = cloned->end;
    }
  }
  if (done < file.size) left.push_back({done, file.size});
  return left;
}

}  // namespace ckpt

#include "storage/file_place.h"

namespace ckpt {

std::optional<Origin> origin_of(const Source& source, std::uint64_t offset, Certainty certainty) {
  std::optional<Origin> origin;
  if (const auto* placed = dynamic_cast<const PlacedSource*>(&source)) {
    origin = placed->origin(certainty);
  } else if (const auto* file = dynamic_cast<const WholeFile*>(&source)) {
    origin = Origin{file, 0};
  }
  if (origin) origin->offset += offset;
  return origin;
}

void note_seen(const Source& source, std::uint64_t offset, std::span<const std::byte> data) {
  if (const auto* placed = dynamic_cast<const PlacedSource*>(&source))
    placed->note_seen(offset, data);
}

std::optional<FilePlace> place_of(const Source& source, std::uint64_t offset) {
  // Only the places in remote files are ever guessed.
  const std::optional<Origin> origin = origin_of(source, offset, Certainty::likely);
  std::shared_ptr<const Descriptor> file = origin ? origin->file->descriptor() : nullptr;
  if (!origin || !file) return std::nullopt;
  return FilePlace{std::move(file), origin->offset};
}

}  // namespace ckpt

#include "storage/file_place.h"

namespace ckpt {

std::optional<FilePlace> place_of(const Source& source, std::uint64_t offset) {
  const auto* placed = dynamic_cast<const PlacedSource*>(&source);
  return placed != nullptr ? placed->place_of(offset) : std::nullopt;
}

void note_seen(const Source& source, std::uint64_t offset, std::span<const std::byte> data) {
  static_cast<const PlacedSource&>(source).note_seen(offset, data);
}

}  // namespace ckpt

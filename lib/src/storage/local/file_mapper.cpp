#include <sys/mman.h>

#include "ckpt/load.h"
#include "storage/file_place.h"
#include "storage/local/file_status.h"

namespace ckpt {
namespace {

// Null if the file system cannot.
std::shared_ptr<std::byte> map_privately(const Descriptor& file, std::size_t size) {
  // Without a reservation, a file that is larger than the memory maps too.
  void* start =
      ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, file.number(), 0);
  if (start == MAP_FAILED) return nullptr;
  return {static_cast<std::byte*>(start), [size](std::byte* pages) { ::munmap(pages, size); }};
}

}  // namespace

std::shared_ptr<std::byte> FileMapper::map(const Source& data, std::size_t alignment) {
  const std::optional<FilePlace> place = data.size() > 0 ? place_of(data, 0) : std::nullopt;
  if (!place || place->offset % alignment != 0) return nullptr;
  const FileStatus status = status_of(*place->file);
  const auto size = static_cast<std::uint64_t>(status.st_size);
  const std::uint64_t end = place->offset + data.size();
  // It was cut after it was opened. Reading says so.
  if (end > size) return nullptr;
  File& file = files_[{status.st_dev, status.st_ino}];
  // A temporary file of decompressed data grows.
  if (end > file.size) file = {map_privately(*place->file, size), size};
  if (!file.start) return nullptr;
  return {file.start, file.start.get() + place->offset};
}

}  // namespace ckpt

#include "formats/keras/hdf5/module/raw_file.h"

#include <algorithm>

namespace ckpt::hdf5 {

RawFile::RawFile(const Source& source) : source_(source) {
  constexpr const char* kPart = "superblock";
  // It may follow a block of the user's.
  while (size() < kMagic.size() || read(0, kMagic.size(), kPart) != kMagic) {
    base_ = std::max<std::uint64_t>(2 * base_, 512);
    if (base_ >= source.size()) refuse("this is not an HDF5 file");
  }
  constexpr std::uint64_t kSuperblock = 76;
  if (size() < kSuperblock) throw_truncated();
  const std::string bytes = read(0, kSuperblock, kPart);
  const char version = bytes[8];
  if (bytes.substr(version < 2 ? 13 : 9, 2) != "\x08\x08")
    refuse("its HDF5 addresses do not have 64 bits, which is not supported");
  root_ = load<std::uint64_t>(&bytes[version == 0 ? 64 : version == 1 ? 68 : 36]);
  const auto end = load<std::uint64_t>(&bytes[version == 0 ? 40 : version == 1 ? 44 : 28]);
  if (end > source.size()) throw_truncated();
}

std::string RawFile::read(std::uint64_t address, std::uint64_t count, const char* part) const {
  require_intact(address <= size() && count <= size() - address, part);
  if (count > kLargestPart)
    refuse(std::string("an HDF5 ") + part + " is over the limit of 64 MiB", ErrorKind::limit);
  std::string bytes(count, '\0');
  source_.read(base_ + address, writable_bytes(bytes));
  return bytes;
}

}  // namespace ckpt::hdf5

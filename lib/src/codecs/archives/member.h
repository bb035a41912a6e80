#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "codecs/zip_reader.h"

namespace ckpt {

/// An entry of a tar or zip file, as the archive states it. Nothing says that its name is sound.
struct ArchiveMember {
  enum class Type : std::uint8_t { file, folder, symbolic_link, hard_link, device };

  std::string name;
  Type type = Type::file;
  SourcePtr data = {};      ///< Of a file. It is a `ChecksummedSource` if a CRC was recorded.
  std::string target = {};  ///< Of a link.
};

using ArchiveMembers = std::vector<ArchiveMember>;

constexpr std::size_t kLongestMemberName = 4096;

ArchiveMembers members_of_zip(const std::vector<ZipMember>& zipped);

}  // namespace ckpt

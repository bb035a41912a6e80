#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ckpt/tensor.h"

// The local header before each member of a zip file. Only it says where the data starts.

namespace ckpt {

/// What the directory says of a member.
struct ZipEntry {
  std::string name;
  std::uint16_t flags = 0;
  std::uint16_t method = 0;
  std::uint32_t crc = 0;
  std::uint64_t stored_size = 0;
  std::uint64_t size = 0;
  std::uint64_t header_offset = 0;
  bool is_link = false;
};

/// The most that may follow a member's data and still belong to it.
constexpr std::uint64_t kLongestZipDescriptor = 24;

struct StoredMember {
  SourcePtr bytes;
  std::uint64_t start = 0;
};

/// Reads and checks the header.
StoredMember locate_member(const SourcePtr& file, const ZipEntry& entry);

/// For a remote file, where each header would cost a request. A member that fills the space up to
/// the next one, as writers leave it, has its header checked when its data is read. The others are
/// left without bytes.
std::vector<StoredMember> defer_members(const SourcePtr& file, const std::vector<ZipEntry>& entries,
                                        std::uint64_t directory_offset);

/// How many bytes `locate_member` reads.
std::uint64_t checked_header_size(const ZipEntry& entry);

}  // namespace ckpt

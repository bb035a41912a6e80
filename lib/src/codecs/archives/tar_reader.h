#pragma once

#include <cstdint>
#include <string_view>

#include "codecs/archives/member.h"

namespace ckpt {

struct TarListing {
  ArchiveMembers members;          ///< In order, even if names repeat.
  std::uint64_t unread_bytes = 0;  ///< After the mark of its end, unless they are all zeros.
};

/// Whether `head` is a tar header with the right checksum. Old ones have no other signature.
bool starts_like_tar(std::string_view head);

/// Reads the headers of a ustar, GNU or PAX archive. It refuses those on whose meaning programs
/// disagree, so that nobody can unpack a member that is not listed here.
TarListing list_tar(const SourcePtr& file);

}  // namespace ckpt

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "codecs/zip_reader.h"

namespace ckpt {

/// All that a zip file's directory lists, even if names repeat.
struct ZipListing {
  std::vector<ZipMember> members;
  std::uint64_t unread_bytes = 0;
  std::uint64_t end = 0;  ///< Just past the record that ends the directory, without its comment.
  /// The directory lies right before that record. Otherwise, readers differ on where it is.
  bool unambiguous = true;
};

/// `path` is as for `ZipArchive`.
ZipListing list_zip(const SourcePtr& file, const std::string& path = {});

}  // namespace ckpt

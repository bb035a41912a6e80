#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/hash_index.h"
#include "sources/checksummed.h"
#include "sources/inflated.h"

namespace ckpt {

struct ZipMember {
  std::string name;
  SourcePtr data;  ///< Lazy, and inflated if need be.
  /// The same source, if a CRC was recorded. Torch can be told to write zeros instead.
  std::shared_ptr<const ChecksummedSource> checksum;

  std::uint64_t stored_size = 0;
  bool is_link = false;  ///< A symbolic one, whose data is the path that it leads to.

  /// For a member that is about to be parsed into memory.
  void require_modest_inflation() const;
  /// Reads all of the member, and throws if it does not match its CRC.
  void check() const;
};

/// The index of a zip file. Opening it reads the directory and each member's header.
class ZipArchive {
 public:
  /// `path` is for messages about its CRCs, which may be checked long afterwards.
  explicit ZipArchive(const SourcePtr& file, const std::string& path = {});

  /// The files of one that was unpacked.
  explicit ZipArchive(std::vector<ZipMember> unpacked);

  static bool starts_like_zip(std::string_view head);

  const std::vector<ZipMember>& members() const { return members_; }
  /// Null if there is none.
  const ZipMember* find(std::string_view name) const;
  std::vector<std::shared_ptr<const ChecksummedSource>> checksums() const;
  /// Of the file that belong to no member: a comment, what was appended, what was deleted.
  std::uint64_t unread_bytes() const { return unread_bytes_; }

 private:
  void index_names();

  std::uint64_t unread_bytes_ = 0;
  std::vector<ZipMember> members_;
  HashIndex by_name_;
};

}  // namespace ckpt

#pragma once

#include <sys/stat.h>

#include <optional>
#include <string>

#include "storage/local/descriptor.h"

namespace ckpt {

using FileStatus = struct stat;

/// Unset if nothing is there. Throws if the system will not say. Follows symbolic links.
std::optional<FileStatus> status_of(const std::string& path);
/// Likewise, of a symbolic link itself.
std::optional<FileStatus> status_of_entry(const std::string& path);
FileStatus status_of(const Descriptor& file);

/// Absolute, and without links as far as it exists.
std::string real_path(const std::string& path);

/// Not a link to one.
bool is_real_folder(const std::string& path);

/// What tells one state of a file from the next.
class FileVersion {
 public:
  explicit FileVersion(const FileStatus& status);

  std::uint64_t size() const { return size_; }
  /// Whether `status`, found by name, is still that of this file with these contents.
  bool is_found_in(const FileStatus& status) const;
  /// Whether `file`, which is open and was at `path`, has been written to.
  bool is_overwritten(const Descriptor& file, const std::string& path) const;

 private:
  bool has_same_data(const FileVersion& other) const {
    return size_ == other.size_ && modified_ == other.modified_;
  }

  std::uint64_t size_;
  std::uint64_t modified_;
  std::uint64_t changed_;
  ino_t inode_;
  std::uint64_t attributes_;  // A digest of the mode, the owner and the number of links.
  bool was_fresh_;            // So new that a file made afterwards could get the same times.
};

}  // namespace ckpt

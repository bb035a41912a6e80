#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

namespace ckpt {

/// Who may use a file or folder. What replaces it takes these over.
struct Permissions {
  mode_t mode = 0;  ///< With the bits that tell its type.
  uid_t owner = 0;
  gid_t group = 0;
  std::string access_list;  ///< Its ACL; may be empty.
  std::string default_list;

  /// Unset if nothing is there. Follows symbolic links.
  static std::optional<Permissions> of(const std::string& path);

  bool operator==(const Permissions&) const = default;
  /// Whether somebody is kept from reading.
  bool is_private() const;
  /// Leaves out what this process or file system is not permitted to set.
  void give_to(const std::string& path) const;
};

}  // namespace ckpt

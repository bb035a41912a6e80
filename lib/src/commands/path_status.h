#pragma once

#include <string>

namespace ckpt::commands {

struct PathStatus {
  bool exists = false;
  bool is_folder = false;
  std::string why_not;  ///< Why it does not exist, or cannot be looked at.
};

PathStatus status_of(const std::string& path);

}  // namespace ckpt::commands

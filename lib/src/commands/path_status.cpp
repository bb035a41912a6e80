#include "commands/path_status.h"

#include <filesystem>

namespace ckpt::commands {

PathStatus status_of(const std::string& path) {
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::status(path, error);
  return {std::filesystem::exists(status), std::filesystem::is_directory(status),
          error ? error.message() : ""};
}

}  // namespace ckpt::commands

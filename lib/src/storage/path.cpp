#include "storage/path.h"

#include <algorithm>
#include <filesystem>

#include "base/text.h"

namespace ckpt {

std::string join_path(std::string_view folder, std::string_view name) {
  std::string path(folder == "." ? "" : folder);
  if (!path.empty() && !path.ends_with('/')) path += '/';
  return path.append(name);
}

std::string without_trailing_slashes(std::string_view path) {
  while (path.size() > 1 && path.ends_with('/')) path.remove_suffix(1);
  return std::string(path);
}

std::string parent_of(std::string_view path) {
  const std::string plain = without_trailing_slashes(path);
  const std::size_t slash = plain.rfind('/');
  if (slash == std::string::npos) return ".";
  return without_trailing_slashes(plain.substr(0, slash + 1));
}

std::string base_name(std::string_view path) {
  const std::string plain = without_trailing_slashes(path);
  return plain.substr(plain.rfind('/') + 1);
}

std::string normal_path(const std::string& path) {
  // A checkpoint can have a million files, and most paths are normal already.
  if (path.find("./") == std::string::npos && path.find("//") == std::string::npos) return path;
  return std::filesystem::path(path).lexically_normal().string();
}

bool stays_inside(std::string_view relative_path) {
  const auto parts = split(relative_path, '/');
  return !parts[0].empty() && relative_path.find('\0') == std::string_view::npos &&
         std::find(parts.begin(), parts.end(), "..") == parts.end();
}

std::string_view file_name_problem(std::string_view name) {
  if (name.empty()) return "it is empty";
  if (name == "." || name == "..") return "it means another folder";
  if (name.find('/') != std::string_view::npos) return "it holds a slash";
  if (name.find('\0') != std::string_view::npos) return "it holds a NUL character";
  if (name.size() > 255) return "it is longer than 255 bytes";
  return {};
}

}  // namespace ckpt

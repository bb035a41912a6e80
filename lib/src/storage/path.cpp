#include "storage/path.h"

#include <algorithm>
#include <filesystem>

#include "base/text.h"
#include "storage/url_text.h"

namespace ckpt {

namespace {

// In a bucket, `a//b` is not `a/b`. So `s3://bucket/a//` is a folder of its own, with no name.
bool is_nameless_folder(std::string_view path) {
  return path.ends_with("//") && store_kind(path) == StoreKind::s3;
}

bool is_store_top(std::string_view plain) {
  return store_kind(plain) != StoreKind::local && plain.size() <= store_top_size(plain);
}

std::string normal_url(const std::string& url) {
  const StoreKind kind = store_kind(url);
  if (kind == StoreKind::s3) return url;
  const std::size_t top = store_top_size(url);
  std::string path = std::filesystem::path(url.substr(top)).lexically_normal().string();
  if (kind == StoreKind::hub) return url.substr(0, top) + path;
  std::vector<std::string> names;
  for (const std::string_view name : split(path, '/'))
    names.push_back(escaped_path(unescaped_name(name)));
  return url.substr(0, top) + join(names, "/");
}

}  // namespace

std::string join_path(std::string_view folder, std::string_view name) {
  // A name in a local index must not become a URL.
  std::string path(folder == "." && store_kind(name) == StoreKind::local ? "" : folder);
  if (!path.empty() && !path.ends_with('/')) path += '/';
  if (store_kind(folder) == StoreKind::web) return path.append(escaped_path(name));
  return path.append(name);
}

std::string without_trailing_slashes(std::string_view path) {
  if (is_nameless_folder(path)) return std::string(path);
  while (path.size() > 1 && path.ends_with('/')) path.remove_suffix(1);
  return std::string(path);
}

std::string parent_of(std::string_view path) {
  if (is_nameless_folder(path)) return without_trailing_slashes(path.substr(0, path.size() - 1));
  std::string plain = without_trailing_slashes(path);
  if (is_store_top(plain)) return plain;
  const std::size_t slash = plain.rfind('/');
  if (slash == std::string::npos) return ".";
  return without_trailing_slashes(plain.substr(0, slash + 1));
}

std::string base_name(std::string_view path) {
  const std::string plain = without_trailing_slashes(path);
  if (is_store_top(plain)) return {};
  const std::string_view name = std::string_view(plain).substr(plain.rfind('/') + 1);
  return store_kind(plain) == StoreKind::web ? unescaped_name(name) : std::string(name);
}

std::string normal_path(const std::string& path) {
  // A checkpoint can have a million files, and most paths are normal already.
  if (path.find("./") == std::string::npos && path.find("//") == std::string::npos) return path;
  if (store_kind(path) != StoreKind::local) return normal_url(path);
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

#include "io/folders.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>

#include "io/descriptor.h"
#include "io/file_system.h"
#include "io/path.h"
#include "model/error.h"

namespace ckpt {

PathType path_type(const std::string& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0) {
    if (errno == ENOENT || errno == ENOTDIR || errno == ENAMETOOLONG) return PathType::missing;
    fail_system("look at it", path, errno);
  }
  if (S_ISDIR(status.st_mode)) return PathType::folder;
  return S_ISREG(status.st_mode) ? PathType::file : PathType::other;
}

bool entry_exists(const std::string& path) {
  struct stat status {};
  return ::lstat(path.c_str(), &status) == 0;
}

std::string follow_links(std::string path) {
  constexpr int kMostLinks = 40;
  for (int hops = 0; hops < kMostLinks; ++hops) {
    std::string target(PATH_MAX, '\0');
    const ssize_t length = ::readlink(path.c_str(), target.data(), target.size());
    if (length < 0) return path;
    target.resize(static_cast<std::size_t>(length));
    path = without_trailing_slashes(target[0] == '/' ? target : join_path(parent_of(path), target));
  }
  fail_system("follow it", path, ELOOP);
}

bool is_same_file(const std::string& first, const std::string& second) {
  struct stat one {};
  struct stat other {};
  return ::stat(first.c_str(), &one) == 0 && ::stat(second.c_str(), &other) == 0 &&
         one.st_dev == other.st_dev && one.st_ino == other.st_ino;
}

bool is_a_strangers(const std::string& path) {
  struct stat own {};
  struct stat folder {};
  return ::lstat(path.c_str(), &own) == 0 && own.st_uid != ::geteuid() && own.st_uid != 0 &&
         ::stat(parent_of(path).c_str(), &folder) == 0 && (folder.st_mode & S_ISVTX) != 0 &&
         own.st_uid != folder.st_uid;
}

std::vector<std::string> list_folder(const std::string& path) {
  DIR* folder = ::opendir(path.c_str());
  if (folder == nullptr) fail_system("list", path, errno);
  std::vector<std::string> names;
  errno = 0;
  while (const dirent* entry = ::readdir(folder)) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
    errno = 0;
  }
  const int error_number = errno;
  ::closedir(folder);
  if (error_number != 0) fail_system("list", path, error_number);
  std::sort(names.begin(), names.end());
  return names;
}

bool holds_just_files(const std::string& path, std::initializer_list<std::string_view> names) {
  DIR* folder = ::opendir(path.c_str());
  if (folder == nullptr) return false;
  std::size_t found = 0;
  const dirent* entry = nullptr;
  errno = 0;
  while ((entry = ::readdir(folder)) != nullptr) {
    const std::string_view name = entry->d_name;
    if (name == "." || name == "..") continue;
    if (entry->d_type != DT_REG || std::find(names.begin(), names.end(), name) == names.end())
      break;
    ++found;
  }
  const bool certain = entry == nullptr && errno == 0 && found == names.size();
  ::closedir(folder);
  return certain;
}

std::vector<std::string> make_folders(const std::string& path) {
  if (path_type(path) == PathType::folder) return {};
  const std::string parent = parent_of(path);
  std::vector<std::string> made =
      parent == path ? std::vector<std::string>{} : make_folders(parent);
  if (file_system().make_folder(path) == 0) {
    made.push_back(path);
    return made;
  }
  const int error_number = errno;
  // Another process may have made it just now.
  if (path_type(path) == PathType::folder) return made;
  for (std::size_t i = made.size(); i-- > 0;) file_system().remove(made[i]);
  fail_system("make the folder", path, error_number == EEXIST ? ENOTDIR : error_number);
}

void flush_folder(const std::string& path) {
  Descriptor::open(path, O_RDONLY | O_DIRECTORY).flush();
}

void remove_tree(const std::string& path) noexcept {
  if (file_system().remove(path) == 0 || (errno != ENOTEMPTY && errno != EEXIST)) return;
  try {
    for (const std::string& name : list_folder(path)) remove_tree(join_path(path, name));
    file_system().remove(path);
  } catch (const std::exception&) {
    return;
  }
}

int rename_without_replacing(const std::string& from, const std::string& to) {
  if (file_system().rename(from, to, RENAME_NOREPLACE) == 0) return 0;
  if (errno != EINVAL && errno != ENOSYS) return -1;
  // Without that flag, a hard link is the atomic way; without those, looking first is all there is.
  if (::link(from.c_str(), to.c_str()) == 0) {
    file_system().remove(from);
    return 0;
  }
  if (!entry_exists(to)) return file_system().rename(from, to, 0);
  errno = EEXIST;
  return -1;
}

std::string temporary_folder() {
  const char* chosen = std::getenv("TMPDIR");
  if (chosen != nullptr && *chosen != '\0') return chosen;
  return ::access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

}  // namespace ckpt

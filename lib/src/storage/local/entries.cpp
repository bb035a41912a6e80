#include "storage/local/entries.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "base/error.h"
#include "storage/local/descriptor.h"
#include "storage/local/file_status.h"
#include "storage/local/file_system.h"
#include "storage/local/read_watch.h"
#include "storage/path.h"

namespace ckpt {
namespace {

int read_names(const std::string& path, std::vector<std::string>& names) {
  DIR* folder = ::opendir(path.c_str());
  if (folder == nullptr) return -1;
  names.clear();
  errno = 0;
  while (const dirent* entry = ::readdir(folder)) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
    errno = 0;
  }
  const int error_number = errno;
  ::closedir(folder);
  errno = error_number;
  return error_number == 0 ? 0 : -1;
}

}  // namespace

PathType path_type(const std::string& path) {
  const auto status = status_of(path);
  if (!status) {
    note_missing(path, true);
    return PathType::missing;
  }
  if (S_ISDIR(status->st_mode)) return PathType::folder;
  return S_ISREG(status->st_mode) ? PathType::file : PathType::other;
}

bool entry_exists(const std::string& path) {
  const bool exists = status_of_entry(path).has_value();
  exists ? note_present(path) : note_missing(path, false);
  return exists;
}

std::string follow_links(std::string path, bool (*off_limits)(const std::string&)) {
  constexpr int kMostLinks = 40;
  for (int hops = 0; hops < kMostLinks; ++hops) {
    const auto status = status_of_entry(path);
    if (!status || !S_ISLNK(status->st_mode)) return path;
    std::string target(PATH_MAX, '\0');
    const ssize_t length =
        retrying([&] { return ::readlink(path.c_str(), target.data(), target.size()); });
    if (length < 0) fail_system("follow it", path, errno);
    target.resize(static_cast<std::size_t>(length));
    target =
        without_trailing_slashes(target[0] == '/' ? target : join_path(parent_of(path), target));
    if (off_limits != nullptr && off_limits(target)) return path;
    path = std::move(target);
  }
  fail_system("follow it", path, ELOOP);
}

bool is_same_file(const std::string& first, const std::string& second) {
  const auto one = status_of(first);
  const auto other = one ? status_of(second) : std::nullopt;
  return other && one->st_dev == other->st_dev && one->st_ino == other->st_ino;
}

bool is_owned_by_other_user(const std::string& path) {
  const auto own = status_of_entry(path);
  if (!own || own->st_uid == ::geteuid() || own->st_uid == 0) return false;
  const auto folder = status_of(parent_of(path));
  return folder && (folder->st_mode & S_ISVTX) != 0 && own->st_uid != folder->st_uid;
}

std::vector<std::string> list_folder(const std::string& path) {
  std::vector<std::string> names;
  if (retrying([&] { return read_names(path, names); }) != 0) fail_system("list", path, errno);
  std::sort(names.begin(), names.end());
  note_listed(path, names);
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

std::vector<std::string> make_folder_and_parents(const std::string& path) {
  if (path_type(path) == PathType::folder) return {};
  const std::string parent = parent_of(path);
  std::vector<std::string> made =
      parent == path ? std::vector<std::string>{} : make_folder_and_parents(parent);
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

int make_own_folder(const std::string& path) {
  return file_system().make_folder(path) == 0 || errno == EEXIST ? 0 : -1;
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
  // NFS may report failure for a link that it made.
  if (retrying([&] { return ::link(from.c_str(), to.c_str()); }) == 0 || is_same_file(from, to)) {
    file_system().remove(from);
    return 0;
  }
  if (!entry_exists(to)) return file_system().rename(from, to, 0);
  errno = EEXIST;
  return -1;
}

std::string absolute_local_path(const std::string& path) {
  return std::filesystem::absolute(path).string();
}

std::string temporary_folder() {
  const char* chosen = std::getenv("TMPDIR");
  if (chosen != nullptr && *chosen != '\0') return chosen;
  return ::access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

}  // namespace ckpt

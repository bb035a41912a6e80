#include "storage/local/commit/state_files.h"

#include <fcntl.h>

#include <cerrno>

#include "base/bytes.h"
#include "base/error.h"
#include "storage/local/entries.h"
#include "storage/local/file_system.h"
#include "storage/path.h"

namespace ckpt {

FileLock open_lock_file(const std::string& path, bool for_writing) {
  return FileLock(for_writing ? Descriptor::open(path, O_RDWR | O_CREAT)
                              : Descriptor(file_system().open(path, O_RDONLY), path));
}

bool write_through_draft(const std::string& path, const std::string& draft, std::string_view text,
                         bool replace, bool flush) {
  int failure = 0;
  try {
    Descriptor file = Descriptor::open(draft, O_WRONLY | O_CREAT | O_TRUNC);
    file.write_at(bytes_of(text), 0);
    if (flush) file.flush();
    file.close();
    const int result =
        replace ? file_system().rename(draft, path, 0) : rename_without_replacing(draft, path);
    if (result != 0) failure = errno;
    if (failure != 0 && failure != EEXIST && failure != ENOENT)
      fail_system("rename", path, failure);
  } catch (const Error&) {
    try_remove(draft);
    throw;
  }
  if (failure != 0) try_remove(draft);
  if (failure == 0 && flush) flush_folder(parent_of(path));
  return failure == 0;
}

bool rename_if_there(const std::string& from, const std::string& to) {
  if (try_rename(from, to)) return true;
  if (errno != ENOENT) fail_system("rename", to, errno);
  return false;
}

bool try_rename(const std::string& from, const std::string& to) {
  return file_system().rename(from, to, 0) == 0;
}

void remove_if_there(const std::string& path) {
  if (file_system().remove(path) != 0 && errno != ENOENT) fail_system("remove", path, errno);
}

void try_remove(const std::string& path) {
  file_system().remove(path);
}

}  // namespace ckpt

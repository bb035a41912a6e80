#include "storage/folder.h"

#include <cerrno>

#include "base/error.h"
#include "base/text.h"
#include "storage/opened_files.h"
#include "storage/path.h"

namespace ckpt {

std::string Folder::path_of(std::string_view relative) const {
  return join_path(path_, relative);
}

void Folder::require_files(const std::set<std::string>& files, std::string_view noun) const {
  std::vector<std::string> missing;
  for (const std::string& file : files) {
    if (!stays_inside(file)) fail_damaged("the {} {} lies outside the folder", noun, quote(file));
    if (has_file(file)) continue;
    // One that the store refuses may well be there, so that is no damage. Opening it says why.
    if (access_error(file) == EACCES) open(file);
    missing.push_back(file);
  }
  if (missing.size() == 1) fail_damaged("a {} is missing: {}", noun, quote(missing[0]));
  if (!missing.empty()) fail_damaged("{}s are missing: {}", noun, quote_some(missing, 10));
}

SourcePtr Folder::open(std::string_view relative) const {
  OpenedFiles::note(*this, relative);
  return open_file(relative);
}

}  // namespace ckpt

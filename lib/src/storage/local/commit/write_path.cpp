#include "storage/local/commit/write_path.h"

#include "base/error.h"
#include "base/text.h"
#include "storage/local/entries.h"
#include "storage/local/file_status.h"
#include "storage/path.h"

namespace ckpt {
namespace {

// Named by its SHA-256 or its Git hash, and shared by every snapshot that has those contents.
bool is_cache_blob(const std::string& path) {
  const std::string name = base_name(path);
  return (name.size() == 64 || name.size() == 40) && from_hex(name) && entry_exists(path) &&
         base_name(real_path(parent_of(path))) == "blobs";
}

}  // namespace

std::string write_path(const std::string& path, std::vector<Warning>* warnings) {
  std::string entry = without_trailing_slashes(path);
  if (is_cache_blob(entry)) {
    throw Error(ErrorKind::usage,
                "this is a blob of a Hub cache, whose name is the hash of its contents; write "
                "somewhere else",
                path);
  }
  entry = follow_links(std::move(entry), is_cache_blob);
  if (base_name(entry).starts_with(kHiddenPrefix)) {
    throw Error(ErrorKind::usage,
                fmt::format("names that start with {} are ckpt's own", kHiddenPrefix), path);
  }
  const auto status = warnings != nullptr ? status_of_entry(entry) : std::nullopt;
  if (status && S_ISLNK(status->st_mode)) {
    warnings->push_back({"cache-link", entry,
                         fmt::format("{} is a link to a blob of a Hub cache, so the link is "
                                     "replaced and the blob stays as it is",
                                     quote(entry))});
  }
  return entry;
}

}  // namespace ckpt

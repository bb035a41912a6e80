#include "io/folder_view.h"

#include <algorithm>

#include "io/input_file.h"
#include "io/journal.h"
#include "io/path.h"
#include "model/error.h"
#include "model/text.h"

namespace ckpt {

FolderView::FolderView(std::string path, std::string real_path)
    : path_(std::move(path)), real_path_(real_path.empty() ? path_ : std::move(real_path)) {
  if (const auto journal = Journal::load(real_path_)) {
    staged_ = join_path(real_path_, journal->staging + "/new");
    installs_.insert(journal->installs.begin(), journal->installs.end());
    removals_.insert(journal->removals.begin(), journal->removals.end());
  }
}

std::string FolderView::locate(std::string_view relative) const {
  const std::string_view entry = relative.substr(0, relative.find('/'));
  // A removed entry is not among the staged ones either, so that path is rightly missing.
  const bool staged = removals_.contains(entry) ||
                      (installs_.contains(entry) && entry_exists(join_path(staged_, entry)));
  return join_path(staged ? staged_ : real_path_, relative);
}

void FolderView::require_files(const std::set<std::string>& files, std::string_view noun) const {
  std::vector<std::string> missing;
  for (const std::string& file : files) {
    if (!stays_inside(file)) fail_damaged("the {} {} lies outside the folder", noun, quote(file));
    if (!has_file(file)) missing.push_back(file);
  }
  if (missing.size() == 1) fail_damaged("a {} is missing: {}", noun, quote(missing[0]));
  if (!missing.empty()) fail_damaged("{}s are missing: {}", noun, quote_some(missing, 10));
}

SourcePtr FolderView::open(std::string_view relative) const {
  const std::string path = locate(relative);
  return open_file(path == kStandardStream ? "./-" : path);
}

std::vector<std::string> FolderView::names() const {
  std::vector<std::string> names = list_folder(real_path_);
  std::erase_if(names, [&](const std::string& name) {
    return name.starts_with(kHiddenPrefix) || removals_.contains(name) || installs_.contains(name);
  });
  if (!installs_.empty()) {
    names.insert(names.end(), installs_.begin(), installs_.end());
    std::sort(names.begin(), names.end());
  }
  return names;
}

}  // namespace ckpt

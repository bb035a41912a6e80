#include "storage/opened_files.h"

#include <utility>

namespace ckpt {
namespace {

thread_local OpenedFiles* innermost = nullptr;

}  // namespace

OpenedFiles::OpenedFiles() : outer_(std::exchange(innermost, this)) {}

OpenedFiles::~OpenedFiles() {
  innermost = outer_;
}

void OpenedFiles::pass_on() const {
  if (outer_ != nullptr) outer_->paths_.insert(outer_->paths_.end(), paths_.begin(), paths_.end());
}

void OpenedFiles::note_all(const std::vector<std::string>& paths) {
  if (innermost != nullptr)
    innermost->paths_.insert(innermost->paths_.end(), paths.begin(), paths.end());
}

void OpenedFiles::note(const Folder& folder, std::string_view relative) {
  if (innermost != nullptr) innermost->paths_.push_back(folder.path_of(relative));
}

}  // namespace ckpt

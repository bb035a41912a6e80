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

void OpenedFiles::note(const Folder& folder, std::string_view relative) {
  if (innermost != nullptr) innermost->paths_.push_back(folder.path_of(relative));
}

}  // namespace ckpt

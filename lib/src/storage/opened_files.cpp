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

void OpenedFiles::note(const std::string& path) {
  if (innermost != nullptr) innermost->paths_.push_back(path);
}

}  // namespace ckpt

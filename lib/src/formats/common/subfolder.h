#pragma once

#include "base/error.h"
#include "model/contents.h"
#include "storage/opened_files.h"

namespace ckpt {

/// Calls `read`, for a folder that stands for the checkpoint in its subfolder `name`. If that is
/// damaged, all of it counts as taken in, so that a check of the folder does not report it again.
template <class Read>
Contents read_in_subfolder(const Folder& folder, std::string_view name, const Read& read) {
  try {
    return read();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::damaged) OpenedFiles::note(folder, name);
    throw;
  }
}

}  // namespace ckpt

#pragma once

#include <set>
#include <string>
#include <vector>

#include "formats/common/input.h"
#include "formats/wrappers/archive_folder.h"

namespace ckpt {

struct FoundCheckpoint {
  std::string member;  ///< Its path in the archive. Empty if it is the whole.
  bool is_folder = false;
  Contents contents;
};

struct ArchiveSearch {
  std::vector<FoundCheckpoint> found;
  std::set<std::string> taken;  ///< The `normal_path` of each file that their readers took in.
  std::vector<ArchiveFolder::Unsearched> unsearched;  ///< Among the archives inside this one.
};

/// Reads every checkpoint in an archive, at any depth. A folder that is one stands for all in it.
ArchiveSearch find_checkpoints(const ArchiveFolder& archive, const OpenOptions& options);

}  // namespace ckpt

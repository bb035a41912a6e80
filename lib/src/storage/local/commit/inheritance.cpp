#include "storage/local/commit/inheritance.h"

#include <bit>
#include <climits>

#include "storage/local/file_status.h"
#include "storage/path.h"

namespace ckpt {

Inheritance::Inheritance(std::string folder, const Change& change) : folder_(std::move(folder)) {
  if (!change.replace) return;
  struct Closest {
    std::string path;
    int openness = INT_MAX;
  } file, subfolder;
  for (const auto* names : {&change.installs, &change.removals}) {
    for (const std::string& name : *names) {
      const auto old = status_of(join_path(folder_, name));
      if (!old) continue;
      Closest& closest = S_ISDIR(old->st_mode) ? subfolder : file;
      const int openness = std::popcount(old->st_mode & 077U);
      if (openness < closest.openness) closest = {join_path(folder_, name), openness};
    }
  }
  file_ = Permissions::of(file.path);
  subfolder_ = Permissions::of(subfolder.path);
}

void Inheritance::pass_on(const std::vector<StagedFile>& files, const std::string& staged) const {
  if (!file_ && !subfolder_) return;
  // What new files and folders come with, which spares most of the work for thousands of variables.
  std::optional<Permissions> usual_file;
  std::optional<Permissions> usual_folder;
  const auto pass = [&](const std::string& path, bool is_folder) {
    const std::optional<Permissions>& closest = is_folder ? subfolder_ : file_;
    std::optional<Permissions>& usual = is_folder ? usual_folder : usual_file;
    if (!usual) usual = Permissions::of(join_path(staged, path));
    const std::string namesake = join_path(folder_, path);
    const auto old = status_of(namesake);
    const bool is_variable = is_folder || path.find('/') != std::string::npos;
    if (is_variable && old && usual && closest == usual && old->st_mode == usual->mode &&
        old->st_uid == usual->owner && old->st_gid == usual->group)
      return;
    const auto wanted =
        old && S_ISDIR(old->st_mode) == is_folder ? Permissions::of(namesake) : closest;
    if (wanted && wanted != usual) wanted->give_to(join_path(staged, path));
  };
  for (std::size_t i = 0; i < files.size(); ++i) {
    pass(files[i].path, false);
    const std::string above = parent_of(files[i].path);
    if (above != "." && (i + 1 == files.size() || parent_of(files[i + 1].path) != above))
      pass(above, true);
  }
}

}  // namespace ckpt

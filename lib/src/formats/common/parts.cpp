#include "formats/common/parts.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "storage/opened_files.h"
#include "storage/path.h"
#include "storage/remote/reading/object_cache.h"
#include "storage/remote/reading/prefetch.h"

namespace ckpt {
namespace {

/// A file can name itself as a part, and the limit on that counts within one thread. So the parts
/// of a part are read in turn.
class InsidePart {
 public:
  InsidePart() : outer_(std::exchange(is_set(), true)) {}
  InsidePart(const InsidePart&) = delete;
  InsidePart& operator=(const InsidePart&) = delete;
  ~InsidePart() { is_set() = outer_; }

  static bool& is_set() {
    thread_local bool inside = false;
    return inside;
  }

 private:
  bool outer_;
};

}  // namespace

std::optional<std::string> static_prefix_of(const Location& file) {
  const std::string stem = without_suffix(without_suffix(file.name, ".pdparams"), ".pdopt");
  const Folder& folder = *file.folder;
  if (stem == file.name || stem.empty() || folder.type(stem) != PathType::missing ||
      !folder.has_file(stem + ".pdparams") ||
      !(folder.has_file(stem + ".pdmodel") || folder.has_file(stem + ".json")))
    return std::nullopt;
  return file.path.substr(0, file.path.size() - (file.name.size() - stem.size()));
}

void require_parts(const Folder& folder, const std::set<std::string>& files,
                   std::string_view noun) {
  if (is_remote_folder(folder) && std::ranges::all_of(files, stays_inside)) {
    const std::vector<std::string_view> names(files.begin(), files.end());
    request_together(names.size(), [&](std::size_t index) { folder.has_file(names[index]); });
  }
  folder.require_files(files, noun);
}

void read_parts(const Folder& folder, const std::set<std::string>& files,
                const std::function<Contents(const std::string&)>& read,
                const std::function<void(const std::string&, const Contents&)>& take) {
  if (!is_remote_folder(folder) || InsidePart::is_set()) {
    for (const std::string& file : files) take(file, read(file));
    return;
  }
  constexpr std::size_t kAtOnce = 16;
  const std::vector<std::reference_wrapper<const std::string>> names(files.begin(), files.end());
  for (std::size_t first = 0; first < names.size(); first += kAtOnce) {
    std::vector<Contents> parts(std::min(kAtOnce, names.size() - first));
    std::vector<std::vector<std::string>> paths(parts.size());
    request_together(parts.size(), [&](std::size_t index) {
      const InsidePart inside;
      const OpenedFiles opened;
      parts[index] = read(names[first + index]);
      paths[index] = opened.paths();
    });
    for (std::size_t index = 0; index < parts.size(); ++index) {
      OpenedFiles::note_all(paths[index]);
      take(names[first + index], std::exchange(parts[index], {}));
    }
  }
}

}  // namespace ckpt

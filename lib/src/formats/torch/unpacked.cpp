#include "formats/torch/unpacked.h"

#include "storage/path.h"

namespace ckpt {
namespace {

bool has_records(const Folder& folder, const std::string& below) {
  return folder.has_file(join_path(below, "data.pkl")) &&
         (folder.has_file(join_path(below, "version")) ||
          folder.has_file(join_path(below, ".data/version")));
}

void add_records(const Folder& folder, const std::string& below, const std::string& root, int depth,
                 std::vector<ZipMember>& records) {
  // TorchScript's code lies as deep as its packages do. Links could go on for ever.
  constexpr int kDeepest = 24;
  for (const std::string& entry : folder.names_in(below)) {
    const std::string name = join_path(below, entry);
    const PathType type = folder.type(name);
    if (type == PathType::file) {
      const SourcePtr file = folder.open(name);
      records.push_back({root + name, file, nullptr, file->size()});
    } else if (type == PathType::folder && depth < kDeepest) {
      add_records(folder, name, root, depth + 1, records);
    }
  }
}

}  // namespace

bool is_unpacked_torch_file(const Folder& folder) {
  if (has_records(folder, "")) return true;
  const std::vector<std::string> names = folder.names();
  return names.size() == 1 && has_records(folder, names[0]);
}

ZipArchive unpacked_records(const Folder& folder) {
  std::vector<ZipMember> records;
  add_records(folder, "", has_records(folder, "") ? "./" : "", 0, records);
  return ZipArchive(std::move(records));
}

}  // namespace ckpt

#include "formats/oneflow/libai.h"

#include <algorithm>

#include "formats/oneflow/variables.h"
#include "formats/registry.h"

namespace ckpt {

std::optional<Contents> read_libai_folder(Input& input) {
  if (!input.is_folder()) return std::nullopt;
  const Folder& folder = input.folder();
  if (folder.type("model") == PathType::missing || is_variable_folder(folder, "model"))
    return std::nullopt;
  const std::vector<std::string> names = folder.names();
  const auto is_part = [](const std::string& name) {
    return name == "model" || name == "optimizer" || name == "lr_scheduler" || name == "graph";
  };
  if (!std::all_of(names.begin(), names.end(), is_part)) return std::nullopt;
  Contents contents;
  contents.root = contents.graph.add_dict();
  for (const std::string& name : names) {
    const Contents part = read_contents(locate(folder, name), {});
    if (part.framework != Framework::oneflow) return std::nullopt;
    contents.format = part.format;
    contents.graph.insert(contents.root, name, contents.absorb(part));
  }
  contents.properties.emplace_back("container", "LiBai");
  return contents;
}

}  // namespace ckpt

#include "support/made_up_format.h"

#include "base/text.h"
#include "model/names.h"

namespace ckpt::test {
namespace {

constexpr std::string_view kMarker = "DONE";
constexpr std::string_view kSuffix = ".array";

std::vector<std::string> own_entries(const Folder& folder, const Format& /*format*/) {
  std::vector<std::string> names = folder.names();
  std::erase_if(
      names, [](const std::string& name) { return name != kMarker && !name.ends_with(kSuffix); });
  return names;
}

Evidence probe(Input& input) {
  return input.is_folder() && input.folder().has_file(kMarker) ? Evidence::content : Evidence::none;
}

Contents read(Input& input) {
  Contents contents;
  contents.root = contents.graph.add_dict();
  for (const std::string& name : input.entries()) {
    if (!name.ends_with(kSuffix)) continue;
    contents.graph.insert(contents.root, without_suffix(name, kSuffix),
                          contents.absorb(read_contents(locate(input.folder(), name), {})));
  }
  if (!input.folder().has_file(kMarker)) contents.unfinished.push_back({input.path(), kMarker});
  return contents;
}

OutputPlan write(const Contents& contents, const WriteRequest& request) {
  OutputPlan plan;
  Contents one = contents;
  for (const Named& tensor : named_tensors(contents.graph, contents.root)) {
    one.root = tensor.value;
    plan.push_back(
        {tensor.name + std::string(kSuffix), format_named("npy").write(one, request).at(0).bytes});
  }
  plan.push_back({std::string(kMarker), {}});
  return plan;
}

}  // namespace

Format made_up_format() {
  return {.name = "made-up",
          .description = "a file for each tensor, and DONE",
          .footprint = Footprint::folder,
          .folder = {.own_entries = own_entries, .marker = kMarker},
          .abilities = {.dtypes = format_named("npy").abilities.dtypes},
          .probe = probe,
          .read = read,
          .write = write};
}

}  // namespace ckpt::test

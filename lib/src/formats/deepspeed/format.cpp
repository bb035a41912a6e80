#include "formats/deepspeed/format.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "formats/common/subfolder.h"
#include "formats/deepspeed/consolidate.h"
#include "formats/deepspeed/layout.h"
#include "formats/torch/formats.h"
#include "formats/torch_ranks/rank_files.h"
#include "storage/opened_files.h"

namespace ckpt {
namespace deepspeed {
namespace {

bool is_tag_folder(const Folder& top, const std::string& tag) {
  return top.type(tag) == PathType::folder && has_save_files(top.names_in(tag));
}

// Uploads of a trained model often keep the script and `latest` without the save, and other
// programs have a `latest` too. So there must be a save.
bool is_top_folder(Input& input) {
  const Folder& top = input.folder();
  const auto has = [&](std::string_view name) {
    return std::ranges::binary_search(input.entries(), name) && top.has_file(name);
  };
  const auto is_tag = [&](const std::string& name) { return is_tag_folder(top, name); };
  if (has(kScript) && std::ranges::any_of(input.entries(), is_tag)) return true;
  const std::optional<std::string> tag = has(kLatest) ? latest_tag(top) : std::nullopt;
  return tag && is_tag(*tag);
}

Evidence probe_save(Input& input) {
  // A trainer may have put the model's own weights beside the save, and those come first.
  return input.is_folder() && (has_save_files(input.entries()) || is_top_folder(input))
             ? Evidence::suffix
             : Evidence::none;
}

Contents read_latest(Input& input) {
  const Folder& top = input.folder();
  if (!top.has_file(kLatest)) {
    std::vector<std::string> tags = input.entries();
    std::erase_if(tags, [&](const std::string& name) { return !is_tag_folder(top, name); });
    if (tags.empty()) fail_unsupported("this folder holds no save of DeepSpeed's");
    fail_unsupported("there is no file 'latest' to say which save to read; name one of them: {}",
                     quote_some(tags, 10));
  }
  const std::optional<std::string> tag = latest_tag(top);
  if (!tag) fail_damaged("the file 'latest' does not hold the name of a subfolder");
  if (!is_tag_folder(top, *tag))
    fail_damaged("the file 'latest' names the save {}, which is missing", quote(*tag));
  const FolderPtr folder = top.child(*tag);
  folder->require_whole("");
  Contents contents = read_in_subfolder(top, *tag, [&] {
    return in_file(folder->path(), [&] { return consolidate(*folder, input.options()); });
  });
  contents.properties.emplace_back("tag", *tag);
  return contents;
}

Contents read_save(Input& input) {
  const Folder& folder = input.folder();
  return read_or_disown([&] {
    return has_save_files(input.entries()) ? consolidate(folder, input.options())
                                           : read_latest(input);
  });
}

}  // namespace
}  // namespace deepspeed

Format deepspeed_format() {
  return {.name = "deepspeed",
          .description = "a folder of DeepSpeed's ZeRO, read as the model's full-precision weights",
          .framework = Framework::torch,
          .footprint = Footprint::folder,
          .abilities = torch_format().abilities,
          .probe = deepspeed::probe_save,
          .read = deepspeed::read_save};
}

}  // namespace ckpt

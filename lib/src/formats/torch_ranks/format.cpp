#include "formats/torch_ranks/format.h"

#include <set>

#include "base/error.h"
#include "formats/common/rank_pieces.h"
#include "formats/torch/formats.h"
#include "formats/torch_ranks/joiner.h"
#include "formats/torch_ranks/rank_files.h"
#include "storage/opened_files.h"
#include "storage/remote/reading/prefetch.h"

namespace ckpt {
namespace torch_ranks {
namespace {

constexpr std::string_view kConfigFolder = "huggingface";

std::set<std::int64_t> world_sizes_in(const std::vector<std::string>& names) {
  std::set<std::int64_t> sizes;
  for (const std::string& name : names) {
    const std::optional<WorldFile> file = parse_world_file(name);
    if (file && file->kind == kModelKind) sizes.insert(file->world_size);
  }
  return sizes;
}

Evidence probe_rank_folder(Input& input) {
  // Merged weights beside them come first.
  return input.is_folder() && !world_sizes_in(input.entries()).empty() ? Evidence::suffix
                                                                       : Evidence::none;
}

Contents join_model_files(const Folder& folder, const WorldFile& files) {
  const std::size_t count = checked_rank_count(files.world_size);
  const auto name_of = [&](std::size_t rank) { return files.name_of(std::to_string(rank)); };
  Contents whole = read_torch_file(folder, name_of(0));
  Joiner joiner(whole);
  read_later_ranks(folder, count, name_of,
                   [&](std::size_t rank, const Contents& file) { joiner.add(rank, file); });
  const auto own = joiner.find_own_state(is_remote_folder(folder));
  joiner.join();
  // It is no damage, so a check of the folder goes on to judge each file on its own.
  if (own) {
    fail_at(ErrorKind::unsupported,
            say("{}, so it is each rank's own, or the files come from different saves; to leave it "
                "out, {} and {}",
                own->second, files.way_by_ranks(folder.path()), Option::exclude),
            {}, own->first);
  }
  return whole;
}

Contents read_rank_folder(Input& input) {
  if (input.is_file()) fail_unsupported("this is one file; {}", way_to_the_whole(input.path()));
  const Folder& folder = input.folder();
  const std::set<std::int64_t> sizes = world_sizes_in(input.entries());
  if (sizes.empty()) {
    fail_unsupported(
        "the folder has no model_world_size_N_rank_R.pt",
        use({{Option::ranks, "N"}}, "and {rank} in the path for files of other names"));
  }
  const WorldFile files{std::string(kModelKind), *sizes.begin()};
  if (sizes.size() > 1) {
    fail_unsupported("the folder has saves of {} ranks and of {}; to read the first, {}",
                     *sizes.begin(), *sizes.rbegin(), files.way_by_ranks(folder.path()));
  }
  Contents whole = read_or_disown([&] { return join_model_files(folder, files); });
  if (folder.has_file(fmt::format("{}/config.json", kConfigFolder)))
    whole.model_folder = folder.path_of(kConfigFolder);
  return whole;
}

}  // namespace
}  // namespace torch_ranks

Format torch_ranks_format() {
  return {.name = torch_ranks::kFormatName,
          .description =
              "a torch file of DTensors or ShardedTensors for each rank, read as whole tensors",
          .framework = Framework::torch,
          .footprint = Footprint::folder,
          .abilities = torch_format().abilities,
          .probe = torch_ranks::probe_rank_folder,
          .read = torch_ranks::read_rank_folder};
}

}  // namespace ckpt

#include "check/file_kinds.h"

#include <re2/re2.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "codecs/archives/compression.h"
#include "formats/common/unrecognised.h"
#include "formats/registry.h"
#include "formats/tensorflow/format.h"
#include "formats/wrappers/names.h"
#include "formats/wrappers/reading.h"
#include "model/expect.h"
#include "model/glob.h"
#include "storage/path.h"

namespace ckpt {
namespace {

bool matches_any(std::string_view name, std::initializer_list<std::string_view> globs) {
  return std::any_of(globs.begin(), globs.end(),
                     [&](std::string_view glob) { return glob_matches(glob, name); });
}

// False if `work` refuses the file.
template <class Work>
bool accepts(Work&& work) {
  try {
    work();
    return true;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::io) throw;
    return false;
  }
}

bool is_named_like_weights(const std::string& name) {
  return !name.starts_with('.') && (is_checkpoint_name(name) || is_wrapped_checkpoint_name(name) ||
                                    is_unreadable_weights_name(name) || is_marker_name(name));
}

// Links are not followed, since one may lead to a whole data set.
bool holds_checkpoint_name(const Folder& folder) {
  const std::vector<std::string> names = folder.names();
  if (std::ranges::any_of(names, is_named_like_weights)) return true;
  return std::ranges::any_of(names, [&](const std::string& name) {
    if (folder.type(name) != PathType::folder) return false;
    const FolderPtr child = folder.child(name);
    return child->canonical_path() == join_path(folder.canonical_path(), name) &&
           holds_checkpoint_name(*child);
  });
}

}  // namespace

bool is_checkpoint_name(std::string_view name) {
  // Those of a run folder and of LiBai have no suffix.
  const bool bare = name.find('.') == std::string_view::npos &&
                    matches_any(name, {"checkpoint-*", "model", "optimizer", "lr_scheduler"});
  return bare || has_format_suffix(name) || is_index_name(name);
}

bool is_wrapped_checkpoint_name(std::string_view name) {
  const std::string plain = without_compression_suffix(name);
  return (plain != name && is_checkpoint_name(plain)) || is_model_archive_name(name);
}

bool is_index_name(std::string_view name) {
  return matches_any(name, {"*.*.index.json", "*.*.index.*.json"});
}

bool is_shard_name(std::string_view name) {
  // GGUF's parts have no index, and each knows of the others.
  return glob_matches(R"(*-?????-of-?????.*)", name) && is_checkpoint_name(name) &&
         !name.ends_with(".gguf");
}

bool is_trainer_state_name(std::string_view name) {
  return matches_any(name, {"optimizer*", "optim_*", "optim.*", "*_optim_states.pt", "*.pdopt",
                            "*scheduler*", "scaler*", "rng_state*", "random_states*", "sampler*",
                            "extra_state*", "training_args*", "*.pdstates"});
}

bool is_or_holds_checkpoint_name(const Location& location) {
  if (location.name.starts_with('.')) return false;
  try {
    return is_named_like_weights(location.name) ||
           (location.type() == PathType::folder && holds_checkpoint_name(*location.as_folder()));
  } catch (const Error&) {
    return false;  // It is named as left out anyway.
  }
}

bool is_broken_checkpoint(const Location& location) {
  const OpenOptions options;
  Input input(location, options);
  if (!accepts([&] { refuse_failed_download(input); })) return true;
  if (is_other_kind_of_file(input) || is_index_name(input.name())) return false;
  for (const Format& format : all_formats()) {
    Evidence evidence = Evidence::none;
    if (!accepts([&] { evidence = format.probe(input); }) || evidence != Evidence::none)
      return false;
  }
  constexpr std::size_t kLongestSignature = 16;
  return !may_be_another_programs(input.name()) || input.head().size() < kLongestSignature ||
         is_trainer_state_name(input.name());
}

bool is_cut_checkpoint(const Location& location, const Error& error) {
  if (error.code() != ErrorCode::truncated && !location.name.ends_with(".index")) return false;
  const OpenOptions options;
  const Input input(location, options);
  if (input.has_suffix(".index")) return is_bundle_index(input);
  const std::string_view head = input.head();
  // A few bytes can look like anything, and an archive can hold anything.
  constexpr std::size_t kShortest = 16;
  const auto has = [&](std::string_view part) { return head.find(part) != std::string_view::npos; };
  return head.size() >= kShortest && !is_compressed_or_tar(input) &&
         (!ZipArchive::starts_like_zip(head) || has("/data.pkl") || has("/data/0") || has(".npy"));
}

std::optional<RankFiles> rank_files_of(const std::string& name, const Contents& contents) {
  if (name.find("_rank_") == std::string::npos) return std::nullopt;
  RankFiles files;
  if (RE2::FullMatch(name, R"((.*_world_size_(\d+)_rank_)(?:0|[1-9]\d*)(\.pt))", &files.prefix,
                     &files.count, &files.suffix))
    return files;
  if (!RE2::FullMatch(name, R"((.*zero_pp_rank_)(?:0|[1-9]\d*)(_mp_rank_\d+_optim_states\.pt))",
                      &files.prefix, &files.suffix))
    return std::nullopt;
  // Below stage 3 there is a count for each group of parameters.
  const Graph& graph = contents.graph;
  Value count = graph.find(graph.find(contents.root, "optimizer_state_dict"), "partition_count");
  if (graph.is_sequence(count) && !graph.items(count).empty()) count = graph.items(count)[0];
  if (!accepts([&] { files.count = expect_integer(graph, count, "partition_count"); }))
    return std::nullopt;
  return files;
}

}  // namespace ckpt

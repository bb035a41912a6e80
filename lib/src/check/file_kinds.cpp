#include "check/file_kinds.h"

#include <re2/re2.h>

#include <algorithm>

#include "base/error.h"
#include "formats/common/unrecognised.h"
#include "formats/registry.h"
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

bool is_or_holds_telling_name(const Folder& around, const std::string& name,
                              std::set<std::string>& visited) {
  if (name.starts_with('.')) return false;
  if (is_checkpoint_name(name) || is_unreadable_weights_name(name) || is_marker_name(name))
    return true;
  if (around.access_error(name) != 0 || around.type(name) != PathType::folder) return false;
  const FolderPtr folder = around.child(name);
  // A link may lead to a folder around it.
  const std::string real = join_path(folder->canonical_path(), "");
  if (join_path(around.canonical_path(), "").starts_with(real) || !visited.insert(real).second)
    return false;
  return std::ranges::any_of(folder->names(), [&](const std::string& entry) {
    return is_or_holds_telling_name(*folder, entry, visited);
  });
}

}  // namespace

bool is_checkpoint_name(std::string_view name) {
  // Those of a run folder and of LiBai have no suffix.
  const bool bare = name.find('.') == std::string_view::npos &&
                    matches_any(name, {"checkpoint-*", "model", "optimizer", "lr_scheduler"});
  return bare || has_format_suffix(name) || is_index_name(name);
}

bool is_unreadable_weights_name(std::string_view name) {
  return matches_any(name, {"*.distcp", "*.gguf", "*.h5", "*.keras", "*.msgpack", "*.onnx", "*.ot",
                            "*.pt2", "*.tflite", R"(*.data-?????-of-?????)"});
}

bool is_index_name(std::string_view name) {
  return matches_any(name, {"*.*.index.json", "*.*.index.*.json"});
}

bool is_shard_name(std::string_view name) {
  return glob_matches(R"(*-?????-of-?????.*)", name) && is_checkpoint_name(name);
}

bool is_trainer_state_name(std::string_view name) {
  return matches_any(name, {"optimizer*", "optim_*", "optim.*", "*_optim_states.pt", "*.pdopt",
                            "*scheduler*", "scaler*", "rng_state*", "random_states*", "sampler*",
                            "extra_state*", "training_args*", "*.pdstates"});
}

bool is_or_holds_checkpoint_name(const Location& location) {
  std::set<std::string> visited;
  return is_or_holds_telling_name(*location.folder, location.name, visited);
}

bool is_ruined_checkpoint(const Location& location) {
  const OpenOptions options;
  Input input(location, options);
  if (!accepts([&] { refuse_failed_download(input); })) return true;
  if (is_other_kind_of_file(input) || is_index_name(input.name())) return false;
  for (const Format& format : all_formats()) {
    Evidence evidence = Evidence::none;
    if (!accepts([&] { evidence = format.probe(input); }) || evidence != Evidence::none)
      return false;
  }
  // OpenVINO, CTranslate2 and others call their raw data `.bin` too.
  constexpr std::size_t kLongestSignature = 16;
  return !input.has_suffix(".bin") || input.head().size() < kLongestSignature ||
         is_trainer_state_name(input.name()) ||
         matches_any(input.name(), {"*pytorch_*", "adapter_model*"});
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

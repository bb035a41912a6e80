#include "check/file_kinds.h"

#include <re2/re2.h>

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "formats/common/unrecognised.h"
#include "formats/oneflow/variables.h"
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

}  // namespace

bool is_checkpoint_name(std::string_view name) {
  for (const Format& format : all_formats()) {
    for (const std::string_view suffix : format.suffixes) {
      if (name.ends_with(suffix)) return true;
    }
  }
  // Those of a run folder and of LiBai have no suffix.
  const bool bare = name.find('.') == std::string_view::npos &&
                    matches_any(name, {"checkpoint-*", "model", "optimizer", "lr_scheduler"});
  return bare || is_index_name(name) ||
         matches_any(name, {"*.pickle", "*.pth.tar", "*.pdema", "*.pdstates"});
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

bool is_or_holds_checkpoint_name(const std::string& path) {
  const auto is_telling = [](const std::string& name) {
    return !name.starts_with('.') &&
           (is_checkpoint_name(name) || is_unreadable_weights_name(name) || name == kSnapshotDone ||
            name == kPickledData);
  };
  if (base_name(path).starts_with('.')) return false;
  if (is_telling(base_name(path))) return true;
  std::error_code stopped;
  for (std::filesystem::recursive_directory_iterator entry(path, stopped), last;
       !stopped && entry != last; entry.increment(stopped)) {
    if (is_telling(entry->path().filename().string())) return true;
  }
  return false;
}

bool is_ruined_checkpoint(const std::string& path) {
  const OpenOptions options;
  Input input(path, options);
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

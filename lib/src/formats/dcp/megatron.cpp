#include "formats/dcp/megatron.h"

#include <algorithm>
#include <map>

#include "base/limits.h"
#include "base/text.h"
#include "formats/common/subfolder.h"
#include "formats/model_folder/layout.h"
#include "formats/registry.h"
#include "model/glob.h"
#include "model/names.h"
#include "sources/basic.h"
#include "storage/opened_files.h"
#include "storage/path.h"
#include "storage/text_file.h"

namespace ckpt {
namespace {

constexpr std::string_view kBackendFile = "metadata.json";
constexpr std::string_view kCommonFile = "common.pt";
constexpr std::string_view kTrackerFile = "latest_checkpointed_iteration.txt";
constexpr std::string_view kRankFile = "model_optim_rng.pt";
constexpr std::string_view kNemoWeights = "weights";
constexpr std::string_view kNemoContext = "context";

bool lists(Input& input, std::string_view name) {
  return std::ranges::binary_search(input.entries(), name);
}

// Empty unless the folder has Megatron's metadata.json.
std::string sharded_backend_of(const Folder& folder) {
  return Hints(folder, kBackendFile).text("sharded_backend");
}

bool has_backend_and_common_file(Input& input) {
  return lists(input, kCommonFile) && lists(input, kBackendFile) &&
         !sharded_backend_of(input.folder()).empty();
}

bool is_nemo_folder(Input& input) {
  const auto has_weights_file = [&](std::string_view name) {
    return input.folder().has_file(join_path(kNemoWeights, name));
  };
  return lists(input, kNemoWeights) && input.folder().type(kNemoWeights) == PathType::folder &&
         has_weights_file(".metadata") &&
         (lists(input, kNemoContext) || has_weights_file(kBackendFile));
}

// mp_rank_TT, or mp_rank_TT_PPP with pipeline stages.
std::vector<std::string> rank_folders_in(Input& input) {
  std::vector<std::string> names;
  for (const std::string& name : input.entries()) {
    if (glob_matches("mp_rank_??", name) || glob_matches("mp_rank_??_???*", name))
      names.push_back(name);
  }
  if (!names.empty() && (input.folder().type(names[0]) != PathType::folder ||
                         !input.folder().has_file(join_path(names[0], kRankFile))))
    names.clear();
  return names;
}

[[noreturn]] void fail_file_for_each_rank(const Folder& folder,
                                          const std::vector<std::string>& names) {
  constexpr std::string_view kWhat =
      "this is Megatron's layout from before distributed checkpoints";
  if (names.size() == 1)
    fail_unsupported("{}; name its file, {}", kWhat,
                     quote(folder.path_of(join_path(names[0], kRankFile))));
  const std::string stage = names[0].substr(std::string_view("mp_rank_00").size());
  const auto ranks = std::ranges::count_if(names, [&](const std::string& name) {
    return name.size() == names[0].size() && name.ends_with(stage);
  });
  fail_unsupported(
      "{}, which does not record how the tensors are cut; {} {} with {}, {} and {} for each kind "
      "of tensor that is cut",
      kWhat, stage.empty() ? "name" : "read each pipeline stage on its own, such as",
      quote(folder.path_of(fmt::format("mp_rank_{{rank:02}}{}/{}", stage, kRankFile))),
      Setting(Option::ranks, std::to_string(ranks)), Setting(Option::root, "model"),
      Setting(Option::split, "GLOB=AXIS"));
}

std::string latest_iteration_in(const Folder& run) {
  const OpenedFiles consulted;  // It is no part of the checkpoint.
  const SourcePtr file = run.open(kTrackerFile);
  const std::string text = file->size() <= kKiB ? lowercase(trim(read_text(*file))) : "";
  if (text == "release") return "release";
  const std::int64_t number = parse_integer(text).value_or(-1);
  if (number < 0) fail_damaged("it holds neither the number of an iteration nor 'release'");
  return fmt::format("iter_{:07}", number);
}

Contents read_subfolder(const Folder& folder, const std::string& name, const OpenOptions& options) {
  Contents contents =
      read_in_subfolder(folder, name, [&] { return read_contents(locate(folder, name), options); });
  contents.properties.emplace_back("folder", name);
  return contents;
}

Contents read_latest_iteration(const Folder& run, const OpenOptions& options) {
  const std::string name =
      in_file(run.path_of(kTrackerFile), [&] { return latest_iteration_in(run); });
  if (run.type(name) != PathType::folder)
    fail_damaged("{} names the folder {}, which is missing", kTrackerFile, quote(name));
  return read_subfolder(run, name, options);
}

Contents read_nemo_weights(Input& input) {
  Contents contents = read_subfolder(input.folder(), std::string(kNemoWeights), input.options());
  for (const std::string& name : input.entries()) {
    if (name != kNemoWeights && name != kNemoContext && !name.starts_with('.'))
      warn_of_stray(contents, name);
  }
  return contents;
}

// Megatron's loader, too, gives them beside the sharded values.
void add_common_values(const Folder& folder, Contents& contents, Nest& nest) {
  OpenOptions options;
  options.format = "torch";
  const Contents common = read_contents(locate(folder, kCommonFile), options);
  in_file(common.path, [&] {
    const Graph& graph = contents.graph;
    const Value values = contents.absorb(common);
    if (!graph.is(values, Kind::dict)) fail_damaged("it does not hold a dict");
    graph.for_each_entry(values, [&](Value key, Value value) {
      if (!graph.is(key, Kind::string)) fail_unsupported("it has a key that is not text");
      in_tensor(graph.text(key), [&] { nest.add({std::string(graph.text(key))}, value); });
    });
  });
}

}  // namespace

bool is_megatron_run(Input& input) {
  // verl and Megatron-DeepSpeed keep such a file too, beside folders of other names.
  const auto is_iteration = [](const std::string& name) {
    return name == "release" || (name.starts_with("iter_") && parse_integer(name.substr(5)));
  };
  return input.is_folder() && lists(input, kTrackerFile) &&
         std::ranges::any_of(input.entries(), is_iteration) &&
         input.folder().has_file(kTrackerFile);
}

bool is_megatron_folder(Input& input) {
  return is_megatron_run(input) || is_nemo_folder(input) || has_backend_and_common_file(input) ||
         !rank_folders_in(input).empty();
}

std::optional<Contents> read_megatron_folder(Input& input) {
  const Folder& folder = input.folder();
  if (is_megatron_run(input)) return read_latest_iteration(folder, input.options());
  if (is_nemo_folder(input)) return read_nemo_weights(input);
  if (const auto names = rank_folders_in(input); !names.empty())
    fail_file_for_each_rank(folder, names);
  const std::string backend = sharded_backend_of(folder);
  if (backend.empty() || backend == "torch_dist") return std::nullopt;
  fail_unsupported(
      "this is a Megatron checkpoint with the backend {}, which ckpt does not read; load it in "
      "Megatron, and save it as torch_dist",
      quote(backend));
}

std::vector<std::string> megatron_files(const Folder& folder) {
  if (sharded_backend_of(folder) != "torch_dist") return {};
  std::vector<std::string> files = {std::string(kBackendFile)};
  if (folder.has_file(kCommonFile)) files.emplace_back(kCommonFile);
  return files;
}

void read_megatron_files(const Input& input, bool is_old, Contents& contents, Nest& nest) {
  const Folder& folder = dcp_folder(input);
  const bool is_finished = !sharded_backend_of(folder).empty();
  const bool has_common = folder.has_file(kCommonFile);
  if (!is_finished && !is_old) {
    if (has_common) warn_of_stray(contents, std::string(kCommonFile));
    return;
  }
  if (is_finished) folder.open(kBackendFile);  // So that it counts among the checkpoint's files.
  if (!input.options().allow_unfinished) {
    if (!is_finished) contents.unfinished.push_back({folder.path(), kBackendFile});
    if (is_old && !has_common) contents.unfinished.push_back({folder.path(), kCommonFile});
  }
  if (has_common) add_common_values(folder, contents, nest);
  contents.properties.emplace_back("container", "Megatron");
}

bool is_megatron_object(std::string_view name) {
  return glob_matches("*/shard_*_*", name);
}

Tensor fold_megatron_blocks(DType dtype, const Shape& stored_shape,
                            const std::vector<TensorBox>& pieces, const Shape& shape) {
  bool fits = stored_shape.size() == shape.size() + 1 &&
              element_count(stored_shape) == element_count(shape);
  Shape block = shape;
  for (std::size_t axis = 0; fits && axis < shape.size(); ++axis) {
    fits = stored_shape[axis] > 0 && shape[axis] % stored_shape[axis] == 0;
    if (fits) block[axis] /= stored_shape[axis];
  }
  if (!fits) {
    fail_damaged("it is stored as {}, which cannot be blocks of its shape {}",
                 format_shape(stored_shape), format_shape(shape));
  }
  std::map<Shape, std::vector<SourcePtr>> ranges;
  for (const TensorBox& piece : pieces) {
    if (static_cast<std::int64_t>(element_count(piece.shape)) != piece.shape.back())
      fail_damaged("its piece at {} spans several blocks", format_shape(piece.offset));
    Shape offset(shape.size());
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      offset[axis] = piece.offset[axis] * block[axis];
    ranges[offset].push_back(piece.bytes);
  }
  std::vector<TensorBox> blocks;
  blocks.reserve(ranges.size());
  for (auto& [offset, parts] : ranges)
    blocks.push_back({offset, block, parts.size() == 1 ? parts[0] : joined(std::move(parts))});
  return concat_boxes(dtype, shape, std::move(blocks));
}

}  // namespace ckpt

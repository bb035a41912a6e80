#include "formats/common/rank_pieces.h"

#include "base/error.h"
#include "base/text.h"
#include "codecs/python_values.h"
#include "model/names.h"
#include "storage/path.h"

namespace ckpt {
namespace {

bool is_piece_class(const Graph& graph, Value type) {
  if (!graph.is(type, Kind::symbol) || !graph.symbol_module(type).starts_with("torch.distributed."))
    return false;
  return graph.symbol_name(type) == "DTensor" || graph.symbol_name(type) == "ShardedTensor";
}

std::vector<std::string> piece_names(const Graph& graph, Value root) {
  if (is_rank_piece(graph, root)) return {"(the top)"};
  std::vector<std::string> names;
  bool any = false;
  graph.for_each_node([&](Value value) { any = any || is_piece_class(graph, value); });
  if (!any) return names;
  walk(graph, root,
       {.leaf = [](const std::string&, Value) {},
        .enter =
            [&](const std::string& name, Value value) {
              if (is_rank_piece(graph, value)) names.push_back(name);
              return !is_rank_piece(graph, value);
            }});
  return names;
}

// Why the whole file is one rank's share, by what its trainer records; empty if it is not.
std::string_view trainers_share(const Graph& graph, Value root) {
  const auto is_several = [&](Value dict, std::string_view key) {
    const Value count = graph.find(dict, key);
    return graph.is(count, Kind::integer) && graph.integer(count) > 1;
  };
  if (graph.find(graph.find(root, "optimizer_state_dict"), "partition_count") != kAbsent)
    return "DeepSpeed ZeRO's flat weights and optimizer state; name its folder for the whole "
           "weights";
  if (graph.find(root, "ds_version") != kAbsent) {
    if (is_several(root, "mp_world_size")) return "a model-parallel DeepSpeed model";
    const Value stage =
        graph.find(graph.find(graph.find(root, "ds_config"), "zero_optimization"), "stage");
    if (graph.is(stage, Kind::integer) && graph.integer(stage) == 3)
      return "a DeepSpeed ZeRO stage 3 model, whose parameters are only placeholders here; "
             "name its folder for the whole weights";
  }
  const Value arguments = graph.find(root, "args");
  const Value settings =
      graph.is(arguments, Kind::object) ? graph.part(arguments, Part::state) : kAbsent;
  if (graph.find(root, "model") != kAbsent &&
      (is_several(settings, "tensor_model_parallel_size") ||
       is_several(settings, "pipeline_model_parallel_size")))
    return "a model-parallel Megatron model";
  return {};
}

}  // namespace

bool is_rank_piece(const Graph& graph, Value value) {
  if (!graph.is(value, Kind::object)) return false;
  // Its class is called, or is an argument of the call that rebuilds a tensor subclass.
  const std::span<const Value> arguments = arguments_of(graph, value);
  return is_piece_class(graph, graph.part(value, Part::callable)) ||
         (arguments.size() == 4 && is_piece_class(graph, arguments[1]));
}

bool has_rank_pieces(const Contents& contents) {
  return !piece_names(contents.graph, contents.root).empty();
}

std::string WorldFile::name_of(std::string_view rank) const {
  return fmt::format("{}_world_size_{}_rank_{}.pt", kind, world_size, rank);
}

Message WorldFile::way_by_ranks(std::string_view folder) const {
  const std::string name = name_of("{rank}");
  return say("name {} with {}", quote(folder == "." ? name : join_path(folder, name)),
             Setting(Option::ranks, std::to_string(world_size)));
}

std::optional<WorldFile> parse_world_file(std::string_view name) {
  constexpr std::string_view kSize = "_world_size_";
  constexpr std::string_view kRank = "_rank_";
  const std::size_t size_at = name.rfind(kSize);
  const std::size_t rank_at = name.rfind(kRank);
  if (size_at == std::string_view::npos || rank_at == std::string_view::npos ||
      rank_at < size_at + kSize.size())
    return std::nullopt;
  const auto size = parse_integer(name.substr(0, rank_at).substr(size_at + kSize.size()));
  const auto rank = parse_integer(without_suffix(name.substr(rank_at + kRank.size()), ".pt"));
  if (!size || !rank) return std::nullopt;
  WorldFile file{std::string(name.substr(0, size_at)), *size};
  if (file.name_of(std::to_string(*rank)) != name) return std::nullopt;
  return file;
}

Message way_to_the_whole(const std::string& path) {
  const std::optional<WorldFile> file = parse_world_file(base_name(path));
  if (!file) {
    return say("to merge the ranks, put {{rank}} in the file's name and use {}",
               Setting(Option::ranks, "N"));
  }
  if (file->kind == kModelKind)
    return say("to merge the ranks, name the folder {}", quote(parent_of(path)));
  return say("to merge the ranks, {}", file->way_by_ranks(parent_of(path)));
}

void warn_of_rank_pieces(Contents& contents) {
  if (const auto names = piece_names(contents.graph, contents.root); !names.empty()) {
    contents.warn("rank-piece", names[0],
                  say("this is one rank's file: it holds only its own piece of {}, as a DTensor or "
                      "ShardedTensor; for the whole, name its folder, or put {{rank}} in its name "
                      "and use {}",
                      quote_some(names), Setting(Option::ranks, "N")));
  } else if (const auto share = trainers_share(contents.graph, contents.root); !share.empty()) {
    contents.warn("rank-piece", "", fmt::format("this is one rank's share of {}", share));
  }
}

void require_no_rank_piece(const Contents& contents, Value root, const Message& step) {
  const std::vector<std::string> names = piece_names(contents.graph, root);
  if (names.empty()) return;
  fail_unsupported("{} would pass off one rank's piece of {} as the whole; {}", step,
                   quote_some(names), way_to_the_whole(contents.path),
                   with({Option::root}, "takes one piece as it is"));
}

}  // namespace ckpt

#include "formats/deepspeed/consolidate.h"

#include "base/error.h"
#include "base/text.h"
#include "formats/deepspeed/masters.h"
#include "formats/deepspeed/state_dict.h"
#include "formats/torch_ranks/rank_files.h"
#include "model/expect.h"
#include "model/name_matching.h"
#include "model/names.h"

namespace ckpt::deepspeed {
namespace {

// The keys of a model file that only describe the save.
constexpr std::string_view kBookkeepingKeys =
    "module buffer_names param_shapes frozen_param_shapes frozen_param_fragments shared_params "
    "skipped_steps global_steps global_samples dp_world_size mp_world_size ds_config ds_version "
    "checkpoint_parallel_dimensions universal_checkpoint_info sparse_tensor_module_names "
    "csr_tensor_module_names";

bool is_given(const Graph& graph, Value value) {
  return value != kAbsent && !graph.is(value, Kind::none);
}

std::optional<std::int64_t> integer_in(const Graph& graph, Value dict, std::string_view key) {
  const Value value = graph.find(dict, key);
  if (!graph.is(value, Kind::integer) || graph.flavor(value) == Flavor::big) return std::nullopt;
  return graph.integer(value);
}

class Consolidation {
 public:
  Consolidation(const Folder& folder, const OpenOptions& options)
      : folder_(folder),
        options_(options),
        files_(folder),
        model_(torch_ranks::read_torch_file(folder, files_.model_file(0))),
        graph_(model_.graph) {}

  Contents run() && {
    in_file(model_.path, [&] { check_model_file(); });
    torch_ranks::account_for_file(model_, kPackage, model_);
    warn_of_attachments_left(model_, model_.warnings);
    model_.attachments = kAbsent;
    take_masters();
    if (files_.has_model_file_per_rank()) take_frozen_fragments();
    const Value weights = in_file(model_.path, [&] {
      return add_state_dict(model_, weights_, files_.has_model_file_per_rank());
    });
    warn_of_what_is_left();
    describe_save();
    model_.root = weights;
    model_.format.clear();
    return std::move(model_);
  }

 private:
  Value key(std::string_view name) const { return graph_.find(model_.root, name); }

  std::optional<std::int64_t> stage() const {
    if (files_.has_model_file_per_rank()) return 3;
    return integer_in(graph_, graph_.find(key("ds_config"), "zero_optimization"), "stage");
  }

  void check_model_file() const {
    if (key("module") == kAbsent) fail_unsupported("this is not DeepSpeed's: it has no module");
    const Value degrees = key("checkpoint_parallel_dimensions");
    if (graph_.is(key("module"), Kind::none) || integer_in(graph_, degrees, "pp_degree") > 1)
      fail_layout("pipeline parallelism", "this file has only one stage's share");
    if (integer_in(graph_, model_.root, "mp_world_size") > 1 ||
        integer_in(graph_, degrees, "tp_degree") > 1)
      fail_layout("tensor or pipeline parallelism", "this file has only one rank's share");
    if (graph_.is_sequence(key("num_experts")))
      fail_layout("a mixture of experts", "it has num_experts");
    if (files_.has_optimizer_files() &&
        (key("param_shapes") == kAbsent || graph_.is(key("param_shapes"), Kind::dict)))
      fail_layout("an early layout", "its model file has no list of param_shapes");
    expect_dict(graph_, key("module"), "module");
  }

  void take_masters() {
    if (!is_given(graph_, key("param_shapes"))) return warn_of_nameless_masters();
    if (files_.has_optimizer_files()) {
      Masters masters = read_masters(folder_, files_, model_);
      weights_ = std::move(masters.weights);
      ranks_ = masters.ranks;
      has_masters_ = true;
      return;
    }
    constexpr std::string_view kLack =
        "the optimizer files, [bf16_]zero_pp_rank_R_mp_rank_00_optim_states.pt, are missing";
    if (files_.has_model_file_per_rank())
      fail_unfinished("{}, and at stage 3 only they have the trained weights", kLack);
    if (!options_.allow_unfinished) {
      fail_unfinished("{}, and they have the master weights", kLack,
                      use({Option::allow_unfinished}, "to take the model file's rounded ones"));
    }
    model_.warn("rounded-weights", "",
                fmt::format("{}, so these are the model file's rounded weights", kLack));
  }

  void warn_of_nameless_masters() {
    const auto has = [&](std::string_view name) {
      return graph_.find(key("optimizer"), name) != kAbsent;
    };
    if (!files_.has_optimizer_files() && !has("fp32_groups_flat") && !has("fp32_groups") &&
        !has("single_partition_of_fp32_groups"))
      return;
    model_.warn("rounded-weights", "",
                "without ZeRO, DeepSpeed saves no names for its master weights, so these are the "
                "rounded ones that the model trained with");
  }

  void take_frozen_fragments() {
    Parameters frozen;
    in_file(model_.path, [&] {
      if (is_given(graph_, key("frozen_param_shapes")))
        frozen = parameters_in(graph_, key("frozen_param_shapes"), "frozen_param_shapes");
      if (!has_masters_) {
        ranks_ = torch_ranks::checked_rank_count(
            expect_integer(graph_, key("dp_world_size"), "dp_world_size"));
      }
    });
    in_file(model_.path, [&] { drop_quantized(frozen); });
    const auto name_of = [&](std::size_t rank) { return files_.model_file(rank); };
    std::vector<FlatParts> fragments = FlatParts::several(frozen.size(), ranks_);
    const auto take = [&](std::size_t rank, const Contents& file) {
      require_same_save(file);
      const auto own =
          entries_by_name(file.graph, file.graph.find(file.root, "frozen_param_fragments"),
                          "frozen_param_fragments");
      for (std::size_t i = 0; i < frozen.size(); ++i) {
        const auto found = own.find(frozen[i].name);
        in_tensor(frozen[i].name, [&] {
          fragments[i].set(rank, file.graph, found == own.end() ? kAbsent : found->second,
                           "its fragment");
        });
      }
      torch_ranks::account_for_file(file, kPackage, model_);
    };
    in_file(model_.path, [&] { take(0, model_); });
    torch_ranks::read_later_ranks(folder_, ranks_, name_of, take);
    for (std::size_t i = 0; i < frozen.size(); ++i) {
      // One that was frozen during the training still has its master.
      if (weights_.contains(frozen[i].name)) continue;
      in_tensor(frozen[i].name, [&] {
        std::span<const Parameter> rest(&frozen[i], 1);
        fragments[i].cut_in_stripes(rest, weights_);
        if (!rest.empty()) fail_damaged("its fragments are empty");
      });
    }
  }

  // With zero_quantized_nontrainable_weights, the fragments are int8 codes whose scales are not
  // saved. Such a parameter then counts as missing.
  void drop_quantized(Parameters& frozen) const {
    const auto module = entries_by_name(graph_, key("module"), "module");
    const auto fragments =
        entries_by_name(graph_, key("frozen_param_fragments"), "frozen_param_fragments");
    const auto dtype_in = [&](const auto& entries, const std::string& name) {
      const auto found = entries.find(name);
      return found != entries.end() && graph_.is(found->second, Kind::tensor)
                 ? std::optional(graph_.tensor(found->second).view.dtype)
                 : std::nullopt;
    };
    std::erase_if(frozen, [&](const Parameter& each) {
      return dtype_in(fragments, each.name) == DType::int8 &&
             dtype_in(module, each.name).value_or(DType::int8) != DType::int8;
    });
  }

  void require_same_save(const Contents& file) const {
    for (const std::string_view counter : {"global_steps", "dp_world_size"}) {
      const auto ours = integer_in(graph_, model_.root, counter);
      const auto theirs = integer_in(file.graph, file.root, counter);
      if (ours && theirs && ours != theirs) {
        fail_damaged("it is from another save than rank 0's: its {} is {}, and there it is {}",
                     counter, *theirs, *ours);
      }
    }
  }

  void warn_of_what_is_left() {
    if (stage() >= 2 && graph_.is(key("frozen_param_shapes"), Kind::none)) {
      model_.warn(
          "frozen-excluded", "",
          "it was saved with exclude_frozen_parameters, so any frozen parameters are not in "
          "the result");
    }
    const std::string stray = files_.file_beyond(ranks_);
    if (ranks_ > 0 && !stray.empty()) {
      model_.warn("unlisted-shard", stray,
                  fmt::format("{} is not part of this save, and is ignored", quote(stray)));
    }
    std::vector<std::string> keys;
    graph_.for_each_entry(model_.root, [&](Value name, Value value) {
      const std::string label = key_label(graph_, name, keys.size());
      if (is_given(graph_, value) && !is_among(label, kBookkeepingKeys)) keys.push_back(label);
    });
    std::vector<std::string> left;
    if (has_masters_) left.emplace_back("the optimizer's state");
    if (!keys.empty()) left.push_back("the model file's " + quote_some(keys, 8));
    if (left.empty()) return;
    model_.warn("left-behind", keys.empty() ? "" : keys[0],
                fmt::format("only the weights are read, and not {}", join(left, " or ")));
  }

  void describe_save() {
    TextPairs& properties = model_.properties = {};
    if (const auto number = stage()) properties.emplace_back("stage", std::to_string(*number));
    if (ranks_ > 0) properties.emplace_back("ranks", std::to_string(ranks_));
    if (const auto step = integer_in(graph_, model_.root, "global_steps"))
      properties.emplace_back("step", std::to_string(*step));
    if (graph_.is(key("ds_version"), Kind::string))
      properties.emplace_back("version", graph_.text(key("ds_version")));
  }

  const Folder& folder_;
  const OpenOptions& options_;
  SaveFiles files_;
  Contents model_;  // Rank 0's model file, which becomes the result.
  Graph& graph_;
  Weights weights_;  // Those that are joined from the ranks.
  std::size_t ranks_ = 0;
  bool has_masters_ = false;
};

}  // namespace

Contents consolidate(const Folder& folder, const OpenOptions& options) {
  return Consolidation(folder, options).run();
}

}  // namespace ckpt::deepspeed

#include "formats/deepspeed/masters.h"

#include <optional>
#include <unordered_set>

#include "base/bytes.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/torch_ranks/rank_files.h"
#include "model/expect.h"
#include "sources/checksummed.h"

namespace ckpt::deepspeed {
namespace {

// Not every wrapper records its stage, so these tell it.
constexpr std::string_view kSequenceKey = "single_partition_of_fp32_groups";
constexpr std::string_view kStripesKey = "fp32_flat_groups";

// Below stage 3 there is a count for each group, and those of experts are smaller.
std::size_t partition_count_in(const Graph& graph, Value state) {
  if (graph.find(state, "ds_zero_partition_groups") != kAbsent)
    fail_layout("a mixture of experts", "it has ds_zero_partition_groups");
  const Value count = graph.find(state, "partition_count");
  const std::span<const Value> counts = graph.is_sequence(count)
                                            ? expect_sequence(graph, count, "partition_count", 1)
                                            : std::span(&count, 1);
  const std::int64_t first = expect_integer(graph, counts[0], "partition_count");
  for (const Value each : counts) {
    if (expect_integer(graph, each, "partition_count") != first)
      fail_layout("a mixture of experts", "its groups lie on different numbers of ranks");
  }
  return torch_ranks::checked_rank_count(first);
}

// The inner optimizer's count of steps is all that tells the files of two saves apart.
std::optional<double> step_in(const Graph& graph, Value state) {
  Value inner = graph.find(state, "base_optimizer_state");
  if (inner == kAbsent) inner = graph.find(state, "optimizer_state_dict");
  const Value table = graph.find(inner, "state");
  const Value groups = graph.find(inner, "param_groups");
  Value step = graph.find(state, "base_optimizer_state_step");
  if (step == kAbsent && graph.is_sequence(groups) && !graph.items(groups).empty())
    step = graph.find(graph.items(groups)[0], "step");
  if (step == kAbsent && graph.is(table, Kind::dict) && graph.items(table).size() >= 2)
    step = graph.find(graph.items(table)[1], "step");
  if (graph.is(step, Kind::integer) && graph.flavor(step) != Flavor::big)
    return static_cast<double>(graph.integer(step));
  if (!graph.is(step, Kind::tensor)) return std::nullopt;
  const Tensor& view = graph.tensor(step).view;
  if (!view.storage || view.dtype != DType::float32 || view.storage->size() != sizeof(float))
    return std::nullopt;
  const auto number = load<float>(read_string(*view.storage, 0, sizeof(float)).data());
  for (const ChecksummedSource* record : records_behind(view)) record->check();
  return number;
}

class OptimizerFiles {
 public:
  explicit OptimizerFiles(bool in_stripes) : in_stripes_(in_stripes) {}

  std::size_t ranks() const { return ranks_; }

  /// Rank 0's comes first.
  void add(std::size_t rank, const Contents& file) {
    const Graph& graph = file.graph;
    const Value state = graph.find(file.root, "optimizer_state_dict");
    const std::span<const Value> flats = flats_in(graph, state);
    const std::size_t count = partition_count_in(graph, state);
    const std::optional<double> step = step_in(graph, state);
    if (rank == 0) {
      ranks_ = count;
      step_ = step;
      groups_ = FlatParts::several(flats.size(), count);
      read_gaps(graph, graph.find(state, "param_alignment_paddings"));
    }
    if (count != ranks_) fail_other_save(count_of(count, "rank"), ranks_);
    if (flats.size() != groups_.size())
      fail_other_save(count_of(flats.size(), "group"), groups_.size());
    if (step && step_ && *step != *step_) fail_other_save(fmt::format("step {}", *step), *step_);
    for (std::size_t i = 0; i < flats.size(); ++i)
      groups_[i].set(rank, graph, flats[i], "a group of master weights");
  }

  Weights weights(const std::vector<Parameters>& groups) const {
    return in_stripes_ ? weights_in_stripes(groups) : weights_in_sequence(groups);
  }

 private:
  std::span<const Value> flats_in(const Graph& graph, Value state) const {
    const std::string_view key = in_stripes_ ? kStripesKey : kSequenceKey;
    if (graph.find(state, in_stripes_ ? kSequenceKey : kStripesKey) != kAbsent)
      fail_damaged("it is of another ZeRO stage than the model file");
    if (graph.find(state, key) == kAbsent)
      fail_unsupported("it has no {}, so its optimizer is not one that ckpt knows", key);
    return expect_sequence(graph, graph.find(state, key), key);
  }

  [[noreturn]] static void fail_other_save(const std::string& here, const auto& on_first) {
    fail_damaged("it is from another save than rank 0's: it has {}, and that has {}", here,
                 on_first);
  }

  void read_gaps(const Graph& graph, Value lists) {
    if (lists == kAbsent || graph.is(lists, Kind::none)) return;
    constexpr std::string_view kWhat = "param_alignment_paddings";
    std::size_t total = 0;
    for (const Value list : expect_sequence(graph, lists, kWhat, groups_.size())) {
      Shape& gaps = gaps_.emplace_back();
      for (const Value gap : expect_sequence(graph, list, kWhat))
        gaps.push_back(expect_integer(graph, gap, kWhat));
      total += gaps.size();
      if (total > limits::kNodes) fail_damaged("{} is impossibly long", kWhat);
    }
  }

  Weights weights_in_sequence(const std::vector<Parameters>& groups) const {
    if (groups.size() != groups_.size()) {
      fail_damaged("the model file has {} of parameters, and the optimizer files have {}",
                   count_of(groups.size(), "group"), groups_.size());
    }
    Weights all;
    for (std::size_t i = 0; i < groups.size(); ++i) {
      if (!gaps_.empty() && gaps_[i].size() != groups[i].size()) {
        fail_damaged("group {} has {} in the model file, and {} in the optimizer files", i,
                     count_of(groups[i].size(), "parameter"), gaps_[i].size());
      }
      groups_[i].cut_in_sequence(groups[i], gaps_.empty() ? Shape() : gaps_[i], all);
    }
    return all;
  }

  // These groups need not be those of the model file.
  Weights weights_in_stripes(const std::vector<Parameters>& groups) const {
    Parameters parameters;
    for (const Parameters& each : groups)
      parameters.insert(parameters.end(), each.begin(), each.end());
    std::span<const Parameter> rest = parameters;
    Weights all;
    for (const FlatParts& group : groups_) group.cut_in_stripes(rest, all);
    if (!rest.empty())
      fail_damaged("the ranks' master weights end before the parameter {}", quote(rest[0].name));
    return all;
  }

  bool in_stripes_;
  std::size_t ranks_ = 0;
  std::optional<double> step_;
  std::vector<FlatParts> groups_;
  std::vector<Shape> gaps_;
};

std::vector<Parameters> groups_in(const Contents& model) {
  const Graph& graph = model.graph;
  std::vector<Parameters> groups;
  std::unordered_set<Value> seen;
  for (const Value shapes :
       expect_sequence(graph, graph.find(model.root, "param_shapes"), "param_shapes")) {
    groups.push_back(parameters_in(graph, shapes, "a group in param_shapes"));
    if (!seen.insert(shapes).second && !groups.back().empty())
      fail_damaged("a group in param_shapes is listed twice");
  }
  return groups;
}

}  // namespace

Masters read_masters(const Folder& folder, const SaveFiles& files, Contents& model) {
  const std::vector<Parameters> groups = in_file(model.path, [&] { return groups_in(model); });
  OptimizerFiles optimizer(files.has_model_file_per_rank());
  const auto take = [&](std::size_t rank, const Contents& file) {
    in_file(file.path, [&] { optimizer.add(rank, file); });
    torch_ranks::account_for_file(file, kPackage, model);
  };
  take(0, torch_ranks::read_torch_file(folder, files.optimizer_file(0)));
  torch_ranks::read_later_ranks(
      folder, optimizer.ranks(), [&](std::size_t rank) { return files.optimizer_file(rank); },
      take);
  return {optimizer.weights(groups), optimizer.ranks()};
}

}  // namespace ckpt::deepspeed

#include "check/diff/recognising.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "base/text.h"
#include "check/diff/renames.h"

namespace ckpt::diffs {
namespace {

Digest type_digest(const commands::TensorType& type) {
  return digest_of(fmt::format("{} {} {}", type.dtype, type.layout,
                               type.shape ? format_shape(*type.shape) : ""));
}

// By row: those that only one side has, and whose type the other side has such a row of too.
std::map<std::size_t, RenameCandidate> rename_candidates(const Inventory& inventory) {
  std::map<std::size_t, RenameCandidate> candidates;
  std::map<Digest, std::pair<bool, bool>> sides_of_type;
  for (std::size_t i = 0; i < inventory.rows.size(); ++i) {
    const commands::TensorChange& row = inventory.rows[i];
    const RowState& state = inventory.states[i];
    if ((row.before && row.after) || (row.before ? state.before : state.after)->outsized) continue;
    const Digest type = type_digest(row.before ? *row.before : *row.after);
    (row.before ? sides_of_type[type].first : sides_of_type[type].second) = true;
    candidates.emplace_hint(candidates.end(), i, RenameCandidate{row.name, type, true});
  }
  for (const LoneDetail& detail : inventory.lone_details) {
    if (detail.tensor.node->outsized) candidates.erase(detail.row);
  }
  std::erase_if(candidates, [&](const auto& each) {
    return sides_of_type.at(each.second.content) != std::pair(true, true);
  });
  return candidates;
}

void add_contents(Inventory& inventory, std::map<std::size_t, RenameCandidate>& candidates,
                  const Runtime& runtime) {
  std::vector<NamedNode> tensors;
  std::vector<std::size_t> rows;
  const auto read_batch = [&] {
    const std::vector<Survey> surveys = survey_tensors(tensors, true, runtime);
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      RenameCandidate& candidate = candidates.at(rows[i]);
      const Tensor& view = tensors[i].node->view;
      const std::string suffix = tensors[i].name.substr(candidate.name.size());
      candidate.content += digest_of(suffix + describe(view.dtype, view.shape), surveys[i].digest);
      candidate.constant = candidate.constant && surveys[i].constant;
      if (suffix.empty()) inventory.states[rows[i]].sums = surveys[i].sums;
    }
    tensors.clear();
    rows.clear();
  };
  const auto add = [&](std::size_t row, const NamedNode& tensor) {
    // All at once, the readers and results of very many would not fit the memory bound.
    constexpr std::size_t kBatch = 8192;
    if (!tensor.node->view.storage) return;
    tensors.push_back(tensor);
    rows.push_back(row);
    if (tensors.size() == kBatch) read_batch();
  };
  for (auto& [row, candidate] : candidates) {
    const RowState& state = inventory.states[row];
    candidate.content += state.details;
    const bool removed = state.before != nullptr;
    add(row, {inventory.rows[row].name, removed ? state.before : state.after, removed});
  }
  for (const LoneDetail& detail : inventory.lone_details) {
    if (candidates.contains(detail.row)) add(detail.row, detail.tensor);
  }
  read_batch();
}

bool may_be_transposed(const commands::TensorChange& row, const RowState& state) {
  if (!row.before || !row.after || !holds_numbers(*state.before) || !holds_numbers(*state.after) ||
      state.before->outsized || state.after->outsized)
    return false;
  const Tensor& before = state.before->view;
  const Tensor& after = state.after->view;
  if (before.dtype != after.dtype || before.shape.size() != 2 ||
      after.shape != Shape{before.shape[1], before.shape[0]})
    return false;
  // A transposition keeps the norm, which spares a square matrix that was trained a second look.
  constexpr double kRounding = 1e-11;
  const ChangeSums& sums = state.sums;
  return before.shape != after.shape ||
         (sums.mismatched > 1 && std::abs(sums.after - sums.before) <= kRounding * sums.before);
}

// Those of the rows in which the transpose of `before` agrees with `after`, up to that extent.
std::vector<std::size_t> agreeing_when_transposed(const Inventory& inventory,
                                                  const std::vector<std::size_t>& rows,
                                                  std::int64_t height, std::int64_t width,
                                                  const Runtime& runtime) {
  if (rows.empty()) return {};
  std::deque<TensorNode> nodes;
  const auto corner = [&](Tensor view) {
    view.shape = {std::min(view.shape[0], height), std::min(view.shape[1], width)};
    return &nodes.emplace_back(TensorNode{std::move(view)});
  };
  std::vector<NodePair> pairs;
  pairs.reserve(rows.size());
  for (const std::size_t row : rows) {
    const RowState& state = inventory.states[row];
    pairs.push_back({inventory.rows[row].name, corner(transposed(state.before->view)),
                     corner(state.after->view)});
  }
  const std::vector<ChangeSums> sums = measure_changes(pairs, runtime);
  std::vector<std::size_t> agreeing;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (sums[i].mismatched == 0) agreeing.push_back(rows[i]);
  }
  return agreeing;
}

}  // namespace

void find_renames(Inventory& inventory, const Runtime& runtime) {
  std::map<std::size_t, RenameCandidate> candidates = rename_candidates(inventory);
  add_contents(inventory, candidates, runtime);
  struct Side {
    std::vector<RenameCandidate> candidates;
    std::vector<std::size_t> rows;
  };
  Side removed;
  Side added;
  for (const auto& [row, candidate] : candidates) {
    Side& side = inventory.rows[row].before ? removed : added;
    side.candidates.push_back(candidate);
    side.rows.push_back(row);
  }
  candidates.clear();
  for (const auto& [from, to] : match_renames(removed.candidates, added.candidates)) {
    commands::TensorChange& row = inventory.rows[removed.rows[from]];
    commands::TensorChange& twin = inventory.rows[added.rows[to]];
    RowState& twin_state = inventory.states[added.rows[to]];
    row.status = commands::DiffStatus::renamed;
    row.from = std::exchange(row.name, std::move(twin.name));
    row.after = std::move(twin.after);
    row.mismatched = 0;
    inventory.states[removed.rows[from]].after = twin_state.after;
    twin_state.dropped = true;
  }
}

void find_transpositions(Inventory& inventory, const Runtime& runtime) {
  std::vector<std::size_t> rows;
  for (std::size_t i = 0; i < inventory.rows.size(); ++i) {
    if (may_be_transposed(inventory.rows[i], inventory.states[i])) rows.push_back(i);
  }
  constexpr std::int64_t kProbed = 64;
  rows = agreeing_when_transposed(inventory, rows, 1, kProbed, runtime);
  for (const std::size_t row :
       agreeing_when_transposed(inventory, rows, INT64_MAX, INT64_MAX, runtime))
    inventory.rows[row].transposed = true;
}

}  // namespace ckpt::diffs

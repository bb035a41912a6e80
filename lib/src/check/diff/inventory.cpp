#include "check/diff/inventory.h"

#include <map>
#include <optional>
#include <unordered_map>

#include "base/limits.h"
#include "base/text.h"
#include "check/compare_surroundings.h"
#include "checkpoint/descriptions.h"
#include "checkpoint/pairing.h"
#include "model/facts/key_table.h"

namespace ckpt::diffs {
namespace {

using commands::DiffStatus;

constexpr std::string_view kDetails = "#details";

std::string fact_json(const Graph& graph, const Fact& fact) {
  if (fact.value == kAbsent) return json_string(fact.text);
  if (is_leaf(graph, fact.value)) {
    std::string start = start_of_json(graph, fact.value);
    if (start.size() < kJsonPiece) return start;
    if (graph.is(fact.value, Kind::string) && !graph.is_lazy(fact.value) &&
        graph.text(fact.value).size() <= kMiB)
      return to_json(graph, fact.value);
  }
  return json_string(brief_text(graph, fact.value));
}

commands::TensorType type_from(TensorFacts facts) {
  return {std::move(facts.dtype), std::move(facts.shape), std::move(facts.layout)};
}

bool is_blocks(const std::optional<commands::TensorType>& type) {
  return type && type->layout == "blocks";
}

class Stocktaking {
 public:
  Stocktaking(const Contents& before, const Contents& after)
      : before_(before),
        after_(after),
        has_key_tables_(key_table_of(before) != kAbsent || key_table_of(after) != kAbsent) {}

  Inventory run(std::vector<Warning>& warnings) && {
    std::size_t tensors = 0;
    for (const Graph* graph : {&before_.graph, &after_.graph})
      graph->for_each_node([&](Value value) { tensors += graph->is(value, Kind::tensor) ? 1 : 0; });
    found_.rows.reserve(tensors);
    found_.states.reserve(tensors);
    pair_facts(before_, after_,
               {[&](const auto& name, auto& first, auto& second) { add_both(name, first, second); },
                [&](const auto& name, auto& fact) { add_lone(name, fact, DiffStatus::removed); },
                [&](const auto& name, auto& fact) { add_lone(name, fact, DiffStatus::added); }},
               warnings);
    note_further_items();
    // The details of blocks only repeat their type and shape.
    for (commands::TensorChange& row : found_.rows)
      row.details_changed = row.details_changed && !is_blocks(row.before) && !is_blocks(row.after);
    VerifyReport around;
    compare_surroundings(before_, after_, around);
    for (Finding& finding : around.findings)
      found_.values.push_back(
          {.name = std::move(finding.name), .note = std::move(finding.message)});
    warnings.insert(warnings.end(), around.warnings.begin(), around.warnings.end());
    return std::move(found_);
  }

 private:
  // The row of the tensor that this name describes, as its scales or indices do.
  std::optional<std::size_t> owner_of(const std::string& name) const {
    for (std::size_t at = described_.empty() ? std::string::npos : name.find(kDetails);
         at != std::string::npos; at = name.find(kDetails, at + 1)) {
      if (const auto owner = described_.find(name.substr(0, at)); owner != described_.end())
        return owner->second;
    }
    return std::nullopt;
  }

  // Two vocabularies differ in nearly every token, so each array of a key table gets one row.
  // False if the value is to have the next one.
  bool counts_as_further_item(const std::string& name) {
    const std::string_view array = without_item_number(name);
    if (!has_key_tables_ || array == name) return false;
    const auto [items, is_first] =
        differing_items_.try_emplace(std::string(array), ItemsOfArray{found_.values.size()});
    if (!is_first) ++items->second.further;
    return !is_first;
  }

  void note_further_items() {
    for (const auto& [array, items] : differing_items_) {
      if (items.further == 0) continue;
      std::string& note = found_.values[items.row].note;
      note += fmt::format("{}and {} more in this array", note.empty() ? "" : "; ", items.further);
    }
  }

  commands::TensorChange& add_row(const std::string& name, DiffStatus status,
                                  const RowState& state) {
    for (const TensorNode* side : {state.before, state.after}) {
      if (side != nullptr && side->details != kAbsent) described_[name] = found_.rows.size();
    }
    found_.states.push_back(state);
    return found_.rows.emplace_back(commands::TensorChange{name, status});
  }

  void add_both(const std::string& name, const Fact& first, const Fact& second) {
    found_.is_empty = false;
    const bool was_tensor = before_.graph.is(first.value, Kind::tensor);
    const bool is_tensor = after_.graph.is(second.value, Kind::tensor);
    if (was_tensor && is_tensor) return add_tensors(name, first, second.value);
    if (was_tensor || is_tensor) {
      add_lone(name, first, DiffStatus::removed);
      return add_lone(name, second, DiffStatus::added);
    }
    if (first.text == second.text &&
        digest_of(before_.graph, first.value) == digest_of(after_.graph, second.value))
      return;
    if (const auto owner = owner_of(name)) return void(found_.rows[*owner].details_changed = true);
    if (counts_as_further_item(name)) return;
    commands::ValueChange change{name, DiffStatus::changed, fact_json(before_.graph, first),
                                 fact_json(after_.graph, second)};
    // JSON has fewer types than Python: bytes and NaN look like strings there.
    if (change.before == change.after && first.value != kAbsent && second.value != kAbsent) {
      change.note = fmt::format("it is {}, not {}", brief_text(after_.graph, second.value),
                                brief_text(before_.graph, first.value));
    }
    found_.values.push_back(std::move(change));
  }

  void add_tensors(const std::string& name, const Fact& first, Value second) {
    const TensorNode& before = found_.decodings.numbers(before_.graph, first.value);
    const TensorNode& after = found_.decodings.numbers(after_.graph, second);
    TensorFacts was = facts_of(before_.graph, first.value);
    TensorFacts is = facts_of(after_.graph, second);
    std::vector<Finding> differences;
    compare_facts(name, was, is, false, differences);
    const bool reshaped = !differences.empty() && differences[0].kind == "shape";
    const bool comparable = are_comparable(before, after) && !reshaped &&
                            (differences.empty() || holds_numbers(before));
    const bool differs =
        !differences.empty() || (before.view.storage && after.view.storage && !comparable);

    const std::optional<std::size_t> owner = owner_of(name);
    if (comparable) {
      found_.pairs.push_back({name, &before, &after, stored_blocks(first.value, second)});
      found_.pair_rows.push_back(owner.value_or(found_.rows.size()));
    }
    if (owner) return void(found_.rows[*owner].details_changed |= differs);
    commands::TensorChange& row = add_row(name,
                                          reshaped  ? DiffStatus::reshaped
                                          : differs ? DiffStatus::changed
                                                    : DiffStatus::same,
                                          {&before, &after, first.trait});
    row.before = type_from(std::move(was));
    row.after = type_from(std::move(is));
    if (is_blocks(row.before) || is_blocks(row.after)) described_[name] = found_.rows.size() - 1;
  }

  // Blocks of one type are the same only if their bytes are.
  std::shared_ptr<const StoredBlocks> stored_blocks(Value first, Value second) const {
    const BlockType* type = block_type_of(before_.graph, first);
    if (type == nullptr || type->coding == BlockCoding::none ||
        type != block_type_of(after_.graph, second))
      return nullptr;
    return std::make_shared<const StoredBlocks>(
        StoredBlocks{type, dense_bytes(before_.graph.tensor(first).view),
                     dense_bytes(after_.graph.tensor(second).view)});
  }

  void add_lone(const std::string& name, const Fact& fact, DiffStatus status) {
    found_.is_empty = false;
    const bool added = status == DiffStatus::added;
    const Graph& graph = added ? after_.graph : before_.graph;
    if (const auto owner = owner_of(name)) return add_lone_detail(*owner, name, graph, fact.value);
    if (!graph.is(fact.value, Kind::tensor)) {
      if (counts_as_further_item(name)) return;
      commands::ValueChange change{name, status};
      (added ? change.after : change.before) = fact_json(graph, fact);
      return found_.values.push_back(std::move(change));
    }
    RowState state{.trait = fact.trait};
    (added ? state.after : state.before) = &graph.tensor(fact.value);
    commands::TensorChange& row = add_row(name, status, state);
    (added ? row.after : row.before) = type_from(facts_of(graph, fact.value));
  }

  void add_lone_detail(std::size_t row, const std::string& name, const Graph& graph, Value value) {
    RowState& state = found_.states[row];
    if (state.before != nullptr && state.after != nullptr)
      return void(found_.rows[row].details_changed = true);
    const std::string_view suffix = std::string_view(name).substr(found_.rows[row].name.size());
    state.details += digest_of(suffix, digest_of(graph, value));
    if (graph.is(value, Kind::tensor))
      found_.lone_details.push_back({row, {name, &graph.tensor(value)}});
  }

  struct ItemsOfArray {
    std::size_t row = 0;  // In `Inventory::values`.
    std::uint64_t further = 0;
  };

  const Contents& before_;
  const Contents& after_;
  bool has_key_tables_;
  std::map<std::string, ItemsOfArray> differing_items_;
  Inventory found_;
  std::unordered_map<std::string, std::size_t> described_;  // The rows that have details.
};

}  // namespace

Inventory take_inventory(const Contents& before, const Contents& after,
                         std::vector<Warning>& warnings) {
  return Stocktaking(before, after).run(warnings);
}

}  // namespace ckpt::diffs

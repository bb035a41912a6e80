#include "check/diff/changes.h"

#include <cmath>
#include <unordered_map>

#include "base/error.h"
#include "check/diff/config_changes.h"
#include "check/diff/inventory.h"
#include "check/diff/recognising.h"
#include "checkpoint/integrity.h"
#include "checkpoint/pairing.h"
#include "formats/model_folder/stored_form.h"
#include "runtime/job.h"
#include "sources/queued.h"
#include "transform/steps.h"

namespace ckpt::diffs {
namespace {

class DiffTally {
 public:
  void add(const commands::TensorChange& row, const RowState& state) {
    switch (row.status) {
      case commands::DiffStatus::same: ++summary_.same; break;
      case commands::DiffStatus::changed: ++summary_.changed; break;
      case commands::DiffStatus::added: ++summary_.added; break;
      case commands::DiffStatus::removed: ++summary_.removed; break;
      case commands::DiffStatus::renamed: ++summary_.renamed; break;
      case commands::DiffStatus::reshaped: ++summary_.reshaped; break;
    }
    if (!row.figures || !holds_inexact(*state.before) || !holds_inexact(*state.after)) return;
    floats_ += state.sums;
    has_floats_ = true;
  }

  commands::DiffSummary summary() const {
    commands::DiffSummary summary = summary_;
    if (has_floats_) summary.relative = floats_.relative();
    return summary;
  }

 private:
  commands::DiffSummary summary_;
  ChangeSums floats_;
  bool has_floats_ = false;
};

void measure_pairs(Inventory& inventory, const Runtime& runtime) {
  const std::vector<NodePair> pairs = std::move(inventory.pairs);
  const std::vector<ChangeSums> sums = measure_changes(pairs, runtime);
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    commands::TensorChange& row = inventory.rows[inventory.pair_rows[i]];
    if (pairs[i].name.size() > row.name.size()) {
      row.details_changed |= sums[i].mismatched > 0;
    } else {
      row.mismatched = sums[i].mismatched;
      // Such as another scale for codes that are all zero.
      row.details_changed |= sums[i].bytes_differ && sums[i].mismatched == 0;
      inventory.states[inventory.pair_rows[i]].sums = sums[i];
    }
  }
}

void settle_row(commands::TensorChange& row, RowState& state) {
  if (row.status == commands::DiffStatus::same && (row.details_changed || row.mismatched > 0U))
    row.status = commands::DiffStatus::changed;
  if (state.trait != Trait::none && row.status == commands::DiffStatus::same) state.dropped = true;
  if (!row.mismatched || state.trait == Trait::attachment || !holds_numbers(*state.before) ||
      !holds_numbers(*state.after))
    return;
  const ChangeSums& sums = state.sums;
  row.figures = {static_cast<double>(std::sqrt(sums.before)),
                 sums.distance(),
                 sums.relative(),
                 sums.cosine(),
                 sums.max_abs,
                 sums.non_finite_before,
                 sums.non_finite_after};
}

std::string_view first_parts(std::string_view name, std::uint64_t depth) {
  std::size_t end = 0;
  for (std::uint64_t part = 0; part < depth && end != std::string_view::npos; ++part)
    end = name.find('.', part == 0 ? 0 : end + 1);
  return name.substr(0, end);
}

std::vector<commands::ModuleChange> sum_by_module(const Inventory& inventory, std::uint64_t depth) {
  std::vector<commands::ModuleChange> modules;
  std::vector<DiffTally> tallies;
  std::unordered_map<std::string_view, std::size_t> positions;
  for (std::size_t i = 0; i < inventory.rows.size(); ++i) {
    if (inventory.states[i].dropped) continue;
    const auto [entry, is_new] =
        positions.try_emplace(first_parts(inventory.rows[i].name, depth), modules.size());
    if (is_new) {
      modules.push_back({std::string(entry->first)});
      tallies.emplace_back();
    }
    tallies[entry->second].add(inventory.rows[i], inventory.states[i]);
  }
  for (std::size_t i = 0; i < modules.size(); ++i) modules[i].summary = tallies[i].summary();
  return modules;
}

void fill_report(Inventory inventory, std::optional<std::uint64_t> depth,
                 commands::DiffReport& report) {
  DiffTally tally;
  for (std::size_t i = 0; i < inventory.rows.size(); ++i) {
    if (!inventory.states[i].dropped) settle_row(inventory.rows[i], inventory.states[i]);
    if (!inventory.states[i].dropped) tally.add(inventory.rows[i], inventory.states[i]);
  }
  report.summary = tally.summary();
  if (depth) report.modules = sum_by_module(inventory, *depth);
  std::erase_if(inventory.rows, [&](const commands::TensorChange& row) {
    return inventory.states[static_cast<std::size_t>(&row - inventory.rows.data())].dropped;
  });
  report.tensors = std::move(inventory.rows);
  report.values = std::move(inventory.values);
}

void require_finished(const Contents& contents) {
  if (!contents.unfinished.empty()) require_finished_and_typed(contents);
}

}  // namespace

void find_changes(const Contents& before, const Contents& after, std::optional<std::uint64_t> depth,
                  const Runtime& runtime, commands::DiffReport& report,
                  std::vector<Warning>& warnings) {
  const JobScope scope(runtime);
  require_finished(before);
  require_finished(after);
  const OrderedReads before_ordered(before);
  const OrderedReads after_ordered(after);
  const std::optional<Contents> loaded_before = as_loaded(before, after, warnings);
  const std::optional<Contents> loaded_after = as_loaded(after, before, warnings);
  const Contents& first = loaded_before ? *loaded_before : before;
  const Contents& second = loaded_after ? *loaded_after : after;
  const std::optional<Contents> whole = with_keys_back(first, second);
  Inventory inventory = take_inventory(whole ? *whole : first, second, warnings);
  if (inventory.is_empty) fail_usage("there is nothing to compare: both checkpoints are empty");
  warn_of_config_changes(before, after, warnings);
  measure_pairs(inventory, runtime);
  find_transpositions(inventory, runtime);
  find_renames(inventory, runtime);
  for (const Contents* side : {&before, &after}) {
    require_checksums(*side, runtime);
    warn_of_zeroed(*side, runtime, warnings);
  }
  fill_report(std::move(inventory), depth, report);
}

}  // namespace ckpt::diffs

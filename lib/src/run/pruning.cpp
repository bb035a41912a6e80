#include "run/pruning.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "run/flaws.h"
#include "run/ownership.h"
#include "run/run_state.h"
#include "runtime/workers.h"
#include "storage/location.h"
#include "storage/path.h"

namespace ckpt {
namespace {

/// Checkpoints in the order of a rule, the most wanted first.
using Ranking = std::vector<const RunRecord*>;

// Unset if no checkpoint has the metric.
std::optional<Ranking> ranking_by(const KeepBest& rule, const std::vector<RunRecord>& checkpoints) {
  Ranking ranking;
  for (const RunRecord& record : checkpoints) {
    if (record.metrics.contains(rule.metric)) ranking.push_back(&record);
  }
  if (ranking.empty() && !checkpoints.empty()) return std::nullopt;
  const auto figure = [&](const RunRecord* record) { return record->metrics.at(rule.metric); };
  std::erase_if(ranking, [&](const RunRecord* record) { return std::isnan(figure(record)); });
  std::stable_sort(ranking.begin(), ranking.end(), [&](const RunRecord* a, const RunRecord* b) {
    return rule.highest ? figure(a) > figure(b) : figure(a) < figure(b);
  });
  return ranking;
}

/// Chooses what goes. It remembers what it has verified, so that a second choice is quick.
class Chooser {
 public:
  Chooser(const std::string& folder, const Pruning& pruning, const Runtime& runtime)
      : folder_(folder), pruning_(pruning), runtime_(runtime) {}

  /// Oldest first.
  std::vector<RunRecord> choose(RunState& state, std::vector<Warning>& warnings) {
    state.set_retention(pruning_.keep);
    const Retention& keep = state.retention();
    std::vector<RunRecord> checkpoints = checkpoints_of(state);
    std::set<std::uint64_t> kept;
    Ranking newest;
    for (auto record = checkpoints.rbegin(); record != checkpoints.rend(); ++record) {
      newest.push_back(&*record);
      if (kept.size() < keep.last.value_or(1)) kept.insert(record->sequence);
    }
    std::vector<Ranking> rankings;
    for (const KeepBest& rule : keep.best) {
      std::optional<Ranking> ranking = ranking_by(rule, checkpoints);
      // A slip there must not cost the best one.
      if (!ranking) {
        warnings.push_back({"unknown-metric", rule.metric,
                            fmt::format("no checkpoint has the metric {}, so nothing is pruned",
                                        quote(rule.metric))});
        return {};
      }
      for (std::size_t i = 0; i < std::min<std::uint64_t>(rule.count, ranking->size()); ++i)
        kept.insert((*ranking)[i]->sequence);
      rankings.push_back(std::move(*ranking));
    }

    // Any of those may have rotted since it was saved, and then the next one takes its place.
    std::set<std::uint64_t> told;
    const auto keep_whole = [&](const Ranking& ranking, std::uint64_t count) {
      for (auto record = ranking.begin(); record != ranking.end() && count > 0; ++record) {
        const std::string flaw = flaw_of(**record, state);
        if (flaw.empty()) {
          kept.insert((*record)->sequence);
          --count;
        } else if (!state.store().is_gone((*record)->files()) &&
                   told.insert((*record)->sequence).second) {
          const std::string path = entry_of(folder_, **record).path;
          warnings.push_back(
              {"passed-over", path, fmt::format("{} is passed over: {}", quote(path), flaw)});
        }
      }
    };
    const auto is_kept = [&](const RunRecord* record) { return kept.contains(record->sequence); };
    keep_whole(newest, 1);
    for (std::size_t i = 0; i < rankings.size(); ++i) {
      // Reading the best is worth its time only if one that could replace them is about to go.
      if (!std::all_of(rankings[i].begin(), rankings[i].end(), is_kept))
        keep_whole(rankings[i], keep.best[i].count);
    }
    std::erase_if(checkpoints, [&](const RunRecord& record) { return is_kept(&record); });
    return checkpoints;
  }

 private:
  std::vector<RunRecord> checkpoints_of(const RunState& state) {
    std::vector<RunRecord> records = state.records();
    if (pruning_.saved != nullptr) {
      RunRecord saved = *pruning_.saved;
      if (pruning_.dry_run) {
        saved.sequence = records.empty() ? 1 : records.back().sequence + 1;
        std::erase_if(records, [&](const RunRecord& record) { return record.name == saved.name; });
        records.push_back(saved);
      }
      flaws_[saved.sequence].clear();
    }
    std::erase_if(records, [](const RunRecord& record) { return record.id.empty(); });
    return records;
  }

  std::string flaw_of(const RunRecord& record, const RunState& state) {
    if (const auto known = flaws_.find(record.sequence); known != flaws_.end())
      return known->second;
    Examination found = examine(state.store(), entry_of(folder_, record), ReadDepth::all,
                                state.manifest_of(record.sequence), runtime_);
    if (!found.was_overtaken) flaws_.emplace(record.sequence, found.flaw);
    return std::move(found.flaw);
  }

  const std::string& folder_;
  const Pruning& pruning_;
  const Runtime& runtime_;
  std::map<std::uint64_t, std::string> flaws_;  // By sequence; empty for one that is whole.
};

bool is_cancelled(const Runtime& runtime) {
  return runtime.cancelled != nullptr && runtime.cancelled->load();
}

// Throws if what is there is not ours.
bool is_there_to_remove(const RunRecord& record, const RunState& state, const Runtime& runtime) {
  try {
    require_ours(state.store(), record, state.manifest_of(record.sequence), runtime);
    return true;
  } catch (const Error&) {
    // Another process has pruned it meanwhile.
    if (state.store().is_gone(record.files())) return false;
    throw;
  }
}

// In a bucket, the save of a folder works inside that folder, where no save of another id looks.
void clear_up_unrecorded(const Folder& run, const std::vector<RunEntry>& entries, bool after_save,
                         const Runtime& runtime) {
  // A run can have any number of other programs' folders, and a killed save is among the newest.
  constexpr std::size_t kMostAfterSave = 4;
  const std::size_t count = after_save ? std::min(entries.size(), kMostAfterSave) : entries.size();
  for (const RunEntry& entry : std::span(entries).last(count)) {
    if (run.type(base_name(entry.path)) == PathType::folder)
      folder_at(entry.path)->clear_up(runtime);
  }
}

PruneReport prune_in(const std::string& folder, RunState& state, Chooser& chooser, bool dry_run,
                     const Runtime& runtime) {
  PruneReport report;
  const std::vector<RunRecord> chosen = chooser.choose(state, report.warnings);
  std::vector<RunRecord> going = state.half_removed();
  const std::size_t begun = going.size();
  going.insert(going.end(), chosen.begin(), chosen.end());
  for (std::size_t i = 0; i < going.size() && !is_cancelled(runtime); ++i) {
    const RunRecord& record = going[i];
    try {
      if (i >= begun && !is_there_to_remove(record, state, runtime)) continue;
      throw_if_cancelled(runtime);
      if (!dry_run) state.remove(record);
      report.removed.push_back(entry_of(folder, record));
    } catch (const Error& error) {
      if (is_cancelled(runtime)) break;
      report.warnings.push_back({"not-pruned", record.name,
                                 fmt::format("{} is not pruned: {}", quote(record.name),
                                             cause_of(error).text_without_remedies())});
    }
  }
  if (dry_run || report.removed.empty()) throw_if_cancelled(runtime);
  if (is_cancelled(runtime) && report.removed.size() < going.size())
    report.warnings.push_back({"interrupted", folder, "pruning was interrupted before its end"});
  return report;
}

}  // namespace

void require_valid(const Retention& keep) {
  const bool keeps_none = std::any_of(keep.best.begin(), keep.best.end(),
                                      [](const KeepBest& rule) { return rule.count == 0; });
  if (keep.last == 0U || keeps_none)
    fail_usage("the number of checkpoints to keep must be at least 1");
}

PruneReport prune_run(const std::string& folder, const Pruning& pruning, const Runtime& runtime) {
  Chooser chooser(folder, pruning, runtime);
  // Verifying can take minutes, so it is done ahead, while other processes may go on saving.
  RunState ahead(folder, RunState::Access::read, runtime);
  ahead.unlock();
  if (pruning.dry_run) return prune_in(folder, ahead, chooser, true, runtime);
  std::vector<Warning> said_later;
  chooser.choose(ahead, said_later);
  std::vector<Warning> warnings;
  try {
    // What killed saves left may be what fills the disk.
    if (pruning.saved == nullptr) folder_at(folder)->clear_up(runtime);
    if (ahead.store().is_remote())
      clear_up_unrecorded(ahead.view(), ahead.unrecorded(), pruning.saved != nullptr, runtime);
  } catch (const Error& error) {
    warnings.push_back(
        {"not-pruned", "",
         fmt::format("what a killed save left is not cleared up: {}", error.what())});
  }
  RunState state(folder, RunState::Access::write, runtime, pruning.flush);
  PruneReport report = prune_in(folder, state, chooser, false, runtime);
  state.write_index();
  std::ranges::move(state.warnings(), std::back_inserter(warnings));
  report.warnings.insert(report.warnings.end(), warnings.begin(), warnings.end());
  return report;
}

}  // namespace ckpt

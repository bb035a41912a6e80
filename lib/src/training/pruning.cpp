#include "training/pruning.h"

#include <algorithm>
#include <cmath>

#include "ckpt/verify.h"
#include "formats/oneflow/variables.h"
#include "formats/registry.h"
#include "formats/shards/shards.h"
#include "io/path.h"
#include "io/transaction.h"
#include "model/error.h"
#include "model/text.h"

namespace ckpt {
namespace {

// Unset if a rule names a metric that no checkpoint has: a slip there must not cost the best one.
std::optional<std::set<std::uint64_t>> sequences_to_keep(const std::vector<RunRecord>& checkpoints,
                                                         const Retention& keep,
                                                         PruneReport& report) {
  std::set<std::uint64_t> kept;
  for (auto newest = checkpoints.rbegin();
       newest != checkpoints.rend() && kept.size() < keep.last.value_or(1); ++newest)
    kept.insert(newest->sequence);
  for (const KeepBest& rule : keep.best) {
    std::vector<std::pair<double, std::uint64_t>> ranking;
    bool recorded = false;
    for (const RunRecord& record : checkpoints) {
      const auto figure = record.metrics.find(rule.metric);
      if (figure == record.metrics.end()) continue;
      recorded = true;
      if (!std::isnan(figure->second))
        ranking.emplace_back(rule.highest ? -figure->second : figure->second, record.sequence);
    }
    if (!recorded && !checkpoints.empty()) {
      report.warnings.push_back(
          {"unknown-metric", rule.metric,
           fmt::format("no checkpoint has the metric {}, so nothing is pruned",
                       quote(rule.metric))});
      return std::nullopt;
    }
    std::sort(ranking.begin(), ranking.end());
    for (std::size_t i = 0; i < std::min<std::uint64_t>(rule.count, ranking.size()); ++i)
      kept.insert(ranking[i].second);
  }
  return kept;
}

// A copy of what we wrote is ours, and so is what has been damaged. A whole checkpoint with other
// content is somebody else's.
bool is_still_ours(const std::string& folder, const RunRecord& record,
                   const std::string& manifest) {
  const std::string witness = join_path(folder, record.witness);
  const bool same_ends = fingerprint_of(witness) == record.fingerprint;
  if (same_ends && inode_of(witness) == record.inode) return true;
  try {
    const Checkpoint checkpoint = open(join_path(folder, record.name));
    VerifyOptions recorded;
    recorded.manifest = manifest;
    return (same_ends && !manifest.empty() && verify(checkpoint, recorded).findings.empty()) ||
           !verify(checkpoint).findings.empty();
  } catch (const Error& error) {
    return error.kind() == ErrorKind::damaged;
  }
}

// The entries of the run folder that make up the checkpoint. Throws if they hold anything else.
std::vector<std::string> entries_of(const std::string& folder, const RunRecord& record,
                                    const std::string& manifest) {
  const std::string path = join_path(folder, record.name);
  const Format& format = format_named(record.format);
  if (!is_still_ours(folder, record, manifest))
    fail_usage("something else has been written in its place");
  if (path_type(path) == PathType::folder) {
    const FolderView view(path);
    const std::vector<std::string> own =
        format.model_file.empty() ? oneflow_entries(view) : sharded_entries(view, format);
    if (own.size() != view.names().size())
      fail_usage("it holds files that are not part of the checkpoint");
  }
  return record.entries;
}

}  // namespace

RunEntry entry_of(const std::string& folder, const RunRecord& record) {
  return {record.id, join_path(folder, record.name), record.format, record.sequence,
          record.metrics};
}

void require_valid(const Retention& keep) {
  const bool keeps_none = std::any_of(keep.best.begin(), keep.best.end(),
                                      [](const KeepBest& rule) { return rule.count == 0; });
  if (keep.last == 0U || keeps_none)
    fail_usage("the number of checkpoints to keep must be at least 1");
}

PruneReport prune_run(const std::string& folder, RunState& state, const Pruning& pruning) {
  const bool dry_run = pruning.dry_run;
  state.set_retention(pruning.keep);
  const Retention& keep = state.retention();
  std::vector<RunRecord> checkpoints = state.records();
  std::erase_if(checkpoints, [](const RunRecord& record) { return record.id.empty(); });
  PruneReport report;
  const auto kept = sequences_to_keep(checkpoints, keep, report);
  if (!kept) return report;
  for (const RunRecord& record : checkpoints) {
    if (kept->contains(record.sequence) || record.sequence == pruning.resumable) continue;
    try {
      const std::vector<std::string> entries =
          entries_of(folder, record, state.manifest_of(record.sequence));
      // As one change, so that a kill never leaves half a checkpoint to resume from.
      if (!dry_run) Transaction(folder, pruning.flush).commit({{}, entries, true});
      if (!dry_run) state.forget(record);
      report.removed.push_back(entry_of(folder, record));
    } catch (const Error& error) {
      report.warnings.push_back(
          {"not-pruned", record.name,
           fmt::format("{} is not pruned: {}", quote(record.name), error.cause())});
    }
  }
  if (!dry_run) state.write_index();
  return report;
}

}  // namespace ckpt

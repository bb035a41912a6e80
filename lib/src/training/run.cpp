#include "ckpt/run.h"

#include <algorithm>

#include "ckpt/ranks.h"
#include "ckpt/verify.h"
#include "formats/registry.h"
#include "io/folders.h"
#include "io/path.h"
#include "model/error.h"
#include "model/text.h"
#include "ops/save.h"
#include "training/foreign_runs.h"
#include "training/pruning.h"
#include "training/saver.h"

namespace ckpt {
namespace {

bool is_empty(const Retention& keep) {
  return !keep.last && keep.best.empty();
}

std::string name_for(const RunCommit& commit, const SaveOptions& options) {
  if (!commit.id.empty()) {
    std::string name = std::string(kCheckpointPrefix) + commit.id;
    const std::string_view problem = is_utf8(name) ? file_name_problem(name) : "it is not UTF-8";
    if (!problem.empty()) fail_usage("{} cannot be an id: {}", quote(commit.id), problem);
    return name;
  }
  const Format& format = format_named(options.format == "pytext" ? "torch" : options.format);
  const bool bare =
      format.suffixes.empty() || format.suffixes[0] == "/" || options.max_shard_size > 0;
  return std::string("model").append(bare ? "" : format.suffixes[0]);
}

// Paths of the output start with the folder, since only the checkpoint's own name may be a link.
void describe_output(const std::string& folder, const StagedOutput& output, RunRecord& record) {
  const std::string prefix = join_path(folder, "");
  const auto relative = [&](const std::string& path) {
    if (!path.starts_with(prefix + record.name))
      fail_usage("{} is a link, and a run's checkpoints lie in its own folder", quote(record.name));
    return path.substr(prefix.size());
  };
  std::set<std::string> entries;
  for (const WrittenFile& file : output.files) entries.emplace(split(relative(file.path), '/')[0]);
  record.entries.assign(entries.begin(), entries.end());
  record.witness = relative(output.largest_file_committed);
  record.fingerprint = fingerprint_of(output.largest_file);
  record.inode = inode_of(output.largest_file);
}

// Why it cannot be resumed from; empty if it can.
std::string flaw_of(const RunEntry& entry, bool thoroughly, const std::string& manifest,
                    const Runtime& runtime) {
  try {
    OpenOptions options;
    options.format = entry.format;
    const Checkpoint checkpoint = open(entry.path, options);
    if (!contents_of(checkpoint).unfinished.empty()) return "it is unfinished";
    if (!thoroughly) return {};
    if (entry.sequence > 0 && manifest.empty()) return "its manifest is missing";
    VerifyOptions checks;
    checks.manifest = manifest;
    for (const Finding& finding : verify(checkpoint, checks, runtime).findings) {
      if (finding.kind != "empty")
        return fmt::format("{}: {}", quote(finding.name), finding.message);
    }
    return {};
  } catch (const Error& error) {
    // Failing to read is no proof of damage, and falling back would lose training unnoticed.
    if (error.kind() == ErrorKind::io && path_type(error.file()) != PathType::missing) throw;
    return error.file() == manifest ? "its manifest is damaged: " + error.cause() : error.cause();
  }
}

}  // namespace

Run::Run(std::string folder) : folder_(without_trailing_slashes(folder)) {
  if (folder.empty() || folder == kStandardStream) fail_usage("a run needs the path of a folder");
  if (path_type(folder_) != PathType::missing && path_type(folder_) != PathType::folder) {
    throw Error(ErrorKind::usage, "a run is a folder, and this is not one", std::move(folder));
  }
}

SaveReport Run::save(const Checkpoint& checkpoint, const RunCommit& commit,
                     const SaveOptions& options, const Runtime& runtime) const {
  require_valid(commit.keep);
  if (runtime.crew != nullptr) fail_usage("ranks cannot share a save into a run");
  SaveOptions chosen = options;
  {
    const RunState state(folder_, RunState::Access::read);
    if (chosen.format.empty())
      chosen.format = !state.records().empty()    ? state.records().back().format
                      : chosen.max_shard_size > 0 ? "safetensors"
                                                  : "torch";
    if (!chosen.force && is_destination(options) && state.was_pruned(commit.id)) {
      throw Error(ErrorKind::usage,
                  fmt::format("the id {} was used before, and pruned; use --force to use it again",
                              quote(commit.id)),
                  folder_);
    }
  }
  RunRecord record;
  record.id = commit.id;
  record.format = chosen.format = format_named(chosen.format).name;
  record.name = name_for(commit, chosen);
  record.metrics = commit.metrics;

  // The lock is taken only once the data is on disk, and makes the order of renames that of
  // sequences.
  std::optional<RunState> state;
  SaveReport report = save_and_notify(
      checkpoint, join_path(folder_, record.name), chosen, runtime,
      [&](const StagedOutput& output) {
        const Manifest manifest = make_manifest(output.contents, runtime);
        describe_output(folder_, output, record);
        state.emplace(folder_, RunState::Access::write, chosen.sync).set_retention(commit.keep);
        state->prepare(record, manifest);
      });
  if (!state) return report;
  state->confirm(record);
  state->write_index();
  if (is_empty(commit.keep)) return report;
  const PruneReport pruned =
      prune_run(folder_, *state, {commit.keep, record.sequence, false, chosen.sync});
  for (const RunEntry& entry : pruned.removed) report.pruned.push_back(entry.path);
  report.warnings.insert(report.warnings.end(), pruned.warnings.begin(), pruned.warnings.end());
  return report;
}

SaveHandle Run::async_save(const Checkpoint& checkpoint, const RunCommit& commit,
                           const SaveOptions& options) const {
  return process_saver().submit(
      to_stage(checkpoint, options),
      [run = Run(absolute_path(folder_)), commit, own = with_absolute_paths(options)](
          const Checkpoint& snapshot) { return run.save(snapshot, commit, own); });
}

std::vector<RunEntry> Run::list() const {
  const RunState state(folder_, RunState::Access::read);
  std::set<std::string> recorded;
  for (const RunRecord& record : state.records()) recorded.insert(join_path(folder_, record.name));
  std::vector<RunEntry> entries = checkpoints_by_name(folder_);
  std::erase_if(entries, [&](const RunEntry& entry) { return recorded.contains(entry.path); });
  for (const RunRecord& record : state.records()) {
    if (!record.id.empty()) entries.push_back(entry_of(folder_, record));
  }
  return entries;
}

std::optional<RunEntry> Run::latest(bool verify, std::vector<Warning>* warnings,
                                    const Runtime& runtime) const {
  // Listed anew after each miss: another process may have saved and pruned in the meantime.
  std::set<std::pair<std::string, std::uint64_t>> passed_over;
  while (true) {
    std::vector<RunEntry> entries = list();
    std::erase_if(entries, [&](const RunEntry& entry) {
      return passed_over.contains({entry.path, entry.sequence});
    });
    if (entries.empty()) return std::nullopt;
    const RunEntry& newest = entries.back();
    const std::string manifest =
        RunState(folder_, RunState::Access::read).manifest_of(newest.sequence);
    const std::string flaw = flaw_of(newest, verify, manifest, runtime);
    if (flaw.empty()) return newest;
    if (warnings != nullptr)
      warnings->push_back({"passed-over", newest.path,
                           fmt::format("{} is passed over: {}", quote(newest.path), flaw)});
    passed_over.emplace(newest.path, newest.sequence);
  }
}

std::optional<RunEntry> Run::final_snapshot() const {
  const RunState state(folder_, RunState::Access::read);
  const auto newest = std::find_if(state.records().rbegin(), state.records().rend(),
                                   [](const RunRecord& record) { return record.id.empty(); });
  return newest != state.records().rend() ? entry_of(folder_, *newest)
                                          : final_snapshot_by_name(folder_);
}

PruneReport Run::prune(const Retention& keep, bool dry_run) const {
  require_valid(keep);
  if (path_type(folder_) == PathType::missing) fail_system("open", folder_, ENOENT);
  if (is_empty(keep) && is_empty(RunState(folder_, RunState::Access::read).retention())) {
    throw Error(ErrorKind::usage,
                "this run has no earlier rule to prune by; use --keep-last or --keep-best",
                folder_);
  }
  // The newest may have rotted since it was saved, and then an older one is all there is.
  std::vector<Warning> passed_over;
  const std::uint64_t resumable = latest(true, &passed_over).value_or(RunEntry{}).sequence;
  RunState state(folder_, dry_run ? RunState::Access::read : RunState::Access::write);
  PruneReport report = prune_run(folder_, state, {keep, resumable, dry_run});
  report.warnings.insert(report.warnings.end(), passed_over.begin(), passed_over.end());
  return report;
}

}  // namespace ckpt

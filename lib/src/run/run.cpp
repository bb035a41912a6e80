#include "ckpt/run.h"

#include <algorithm>
#include <cerrno>

#include "async/saver.h"
#include "base/error.h"
#include "base/text.h"
#include "ckpt/ranks.h"
#include "formats/registry.h"
#include "run/committing.h"
#include "run/flaws.h"
#include "run/foreign_runs.h"
#include "run/pruning.h"
#include "run/run_state.h"
#include "runtime/job.h"
#include "save/save.h"
#include "storage/location.h"
#include "storage/path.h"

namespace ckpt {
namespace {

bool is_empty(const Retention& keep) {
  return !keep.last && keep.best.empty();
}

// Paths of the output start with the folder, since only the checkpoint's own name may be a link.
void describe_output(const RunStore& store, const StagedOutput& output, RunRecord& record) {
  const std::string prefix = join_path(store.folder(), "");
  const auto relative = [&](const std::string& path) {
    if (!path.starts_with(prefix + record.name))
      fail_usage("{} is a link, and a run's checkpoints lie in its own folder", quote(record.name));
    return path.substr(prefix.size());
  };
  std::set<std::string> entries;
  for (const WrittenFile& file : output.files) entries.emplace(split(relative(file.path), '/')[0]);
  record.entries.assign(entries.begin(), entries.end());
  record.largest_file = relative(output.largest_file_committed);
  const Witness file = store.staged_witness(output.folder, output.largest_file.path);
  record.take_fingerprint(file.bytes, output.largest_file.bytes.size());
  record.inode = file.inode;
}

void add_pruning(const std::string& folder, const Pruning& pruning, const Runtime& runtime,
                 SaveReport& report) {
  // The save has succeeded, whatever becomes of this.
  try {
    const PruneReport pruned = prune_run(folder, pruning, runtime);
    for (const RunEntry& entry : pruned.removed) report.pruned.push_back(entry.path);
    for (const Warning& warning : pruned.warnings) {
      const auto is_same = [&](const Warning& each) { return each.message == warning.message; };
      if (std::none_of(report.warnings.begin(), report.warnings.end(), is_same))
        report.warnings.push_back(warning);
    }
  } catch (const Error& error) {
    report.warnings.push_back(
        {"not-pruned", "", fmt::format("nothing is pruned: {}", error.what())});
  }
}

std::vector<RunEntry> entries_in(const std::string& folder, const RunState& state) {
  std::vector<RunEntry> entries = state.unrecorded();
  for (const RunRecord& record : state.records()) {
    if (!record.id.empty()) entries.push_back(entry_of(folder, record));
  }
  return entries;
}

bool is_uncommitted(const RunEntry& entry, const RunState& state) {
  return entry.sequence == 0 && state.store().is_uncommitted(base_name(entry.path));
}

}  // namespace

std::string name_in_run(const RunCommit& commit, const SaveOptions& options) {
  if (!commit.id.empty()) {
    std::string name = std::string(kCheckpointPrefix) + commit.id;
    const std::string_view problem = is_utf8(name) ? file_name_problem(name) : "it is not UTF-8";
    if (!problem.empty()) fail_usage("{} cannot be an id: {}", quote(commit.id), problem);
    return name;
  }
  const Format& format = format_named(options.format);
  const auto& suffixes = format.suffixes.empty() ? format.other_suffixes : format.suffixes;
  const bool bare = suffixes.empty() || suffixes[0] == "/" || options.max_shard_size > 0;
  return std::string(kFinalName).append(bare ? "" : suffixes[0]);
}

SaveReport commit_to_run(const std::string& folder, const RunCommit& commit,
                         const SaveOptions& options, const Runtime& runtime,
                         const WriteToRun& write) {
  require_valid(commit.keep);
  const JobScope job(runtime);
  const std::unique_ptr<RunStore> store = run_store_at(folder, runtime);
  store->require_writable();
  SaveOptions chosen = options;
  // Each checkpoint of a run is the others' fallback, so one bad block must not damage two.
  chosen.clone = false;
  {
    const RunState state(folder, RunState::Access::read, runtime);
    if (chosen.format.empty())
      chosen.format = !state.records().empty()    ? std::string_view(state.records().back().format)
                      : chosen.max_shard_size > 0 ? model_folder_formats()[0]->name
                                                  : default_run_format().name;
    if (!chosen.force && is_destination(options) && state.was_pruned(commit.id)) {
      fail_at(ErrorKind::usage,
              say("the id {} was used before, and pruned", quote(commit.id),
                  use({Option::force}, "to use it again")),
              folder);
    }
  }
  RunRecord record;
  record.id = commit.id;
  record.format = chosen.format = format_named(chosen.format).name;
  record.name = name_in_run(commit, chosen);
  record.metrics = commit.metrics;

  // The lock is taken only once the data is on disk, and makes the order of renames that of
  // sequences.
  std::optional<RunState> state;
  Manifest manifest;
  SaveReport report =
      write(join_path(folder, record.name), chosen, [&](const StagedOutput& output) {
        manifest =
            output.manifest != nullptr ? *output.manifest : make_manifest(output.contents, runtime);
        describe_output(*store, output, record);
        // Another save of this id may hold its folder, and wait for the run.
        if (store->is_remote()) output.staging.reserve();
        state.emplace(folder, RunState::Access::write, runtime, chosen.sync)
            .set_retention(commit.keep);
        state->prepare(record, manifest);
      });
  if (state) {
    state->confirm(record, manifest);
    state->write_index();
    std::ranges::move(state->warnings(), std::back_inserter(report.warnings));
    state.reset();
    manifest = {};
  } else if (!chosen.dry_run || !report.written) {
    return report;
  }
  if (!is_empty(commit.keep))
    add_pruning(folder, {commit.keep, &record, chosen.dry_run, chosen.sync}, runtime, report);
  return report;
}

Run::Run(std::string folder) : folder_(without_trailing_slashes(plain_path(folder))) {
  if (folder.empty() || folder == kStandardStream) fail_usage("a run needs the path of a folder");
  // A remote store finds that out with its first requests.
  if (run_store_at(folder_)->is_remote()) return;
  const PathType type = folder_at(folder_)->type("");
  if (type != PathType::missing && type != PathType::folder) fail_not_a_run(std::move(folder));
}

SaveReport Run::save(const Checkpoint& checkpoint, const RunCommit& commit,
                     const SaveOptions& options, const Runtime& runtime) const {
  if (runtime.crew != nullptr) fail_usage("ranks cannot share a save into a run");
  return commit_to_run(
      folder_, commit, options, runtime,
      [&](const std::string& path, const SaveOptions& chosen, const BeforeCommit& before_commit) {
        return save_and_notify(checkpoint, path, chosen, runtime, before_commit);
      });
}

SaveHandle Run::async_save(const Checkpoint& checkpoint, const RunCommit& commit,
                           const SaveOptions& options) const {
  return process_saver().submit(
      to_snapshot(checkpoint, options),
      [run = Run(absolute_path(folder_)), commit, own = with_absolute_paths(options)](
          const Checkpoint& snapshot) { return run.save(snapshot, commit, own); });
}

std::vector<RunEntry> Run::list() const {
  const JobScope job(Runtime{});
  const RunState state(folder_, RunState::Access::read);
  std::vector<RunEntry> entries = entries_in(folder_, state);
  std::erase_if(entries, [&](const RunEntry& entry) { return is_uncommitted(entry, state); });
  return entries;
}

std::optional<RunEntry> Run::latest(bool verify, std::vector<Warning>* warnings,
                                    const Runtime& runtime) const {
  const JobScope job(runtime);
  // Listed anew after each miss: another process may have saved and pruned in the meantime.
  std::set<std::pair<std::string, std::uint64_t>> passed_over;
  int second_looks = 20;
  while (true) {
    RunState state(folder_, RunState::Access::read, runtime);
    std::vector<RunEntry> entries = entries_in(folder_, state);
    state.unlock();
    std::erase_if(entries, [&](const RunEntry& entry) {
      return passed_over.contains({entry.path, entry.sequence});
    });
    while (!entries.empty() && is_uncommitted(entries.back(), state)) entries.pop_back();
    if (entries.empty()) return std::nullopt;
    RunEntry newest = entries.back();
    Examination found = examine(state.store(), newest, verify ? ReadDepth::all : ReadDepth::index,
                                state.manifest_of(newest.sequence), runtime);
    if (found.flaw.empty()) {
      if (!verify) return newest;
      if (warnings != nullptr)
        warnings->insert(warnings->end(), found.warnings.begin(), found.warnings.end());
      newest.unchecked = std::move(found.unchecked);
      return newest;
    }
    if (found.was_overtaken && second_looks-- > 0) continue;
    if (warnings != nullptr)
      warnings->push_back({"passed-over", newest.path,
                           fmt::format("{} is passed over: {}", quote(newest.path), found.flaw)});
    passed_over.emplace(newest.path, newest.sequence);
  }
}

std::optional<RunEntry> Run::final_snapshot() const {
  const JobScope job(Runtime{});
  const RunState state(folder_, RunState::Access::read);
  const auto newest = std::find_if(state.records().rbegin(), state.records().rend(),
                                   [](const RunRecord& record) { return record.id.empty(); });
  if (newest != state.records().rend()) return entry_of(folder_, *newest);
  std::optional<RunEntry> named = final_snapshot_by_name(state.view());
  return named && is_uncommitted(*named, state) ? std::nullopt : named;
}

PruneReport Run::prune(const Retention& keep, bool dry_run, const Runtime& runtime) const {
  require_valid(keep);
  const JobScope job(runtime);
  const std::unique_ptr<RunStore> store = run_store_at(folder_);
  if (!dry_run) store->require_writable();
  if (!store->exists()) fail_system("open", folder_, ENOENT);
  if (is_empty(keep) && is_empty(RunState(folder_, RunState::Access::read, runtime).retention())) {
    fail_at(ErrorKind::usage,
            say("this run has no earlier rule to prune by",
                use({Option::keep_last, Option::keep_best})),
            folder_);
  }
  return prune_run(folder_, {keep, nullptr, dry_run}, runtime);
}

}  // namespace ckpt

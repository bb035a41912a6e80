#include "save/save.h"

#include <malloc.h>

#include <algorithm>
#include <deque>
#include <forward_list>
#include <ostream>

#include "base/error.h"
#include "check/compare.h"
#include "check/manifest.h"
#include "checkpoint/findings.h"
#include "checkpoint/integrity.h"
#include "ckpt/ranks.h"
#include "engine/write_engine.h"
#include "formats/common/program.h"
#include "formats/registry.h"
#include "runtime/job.h"
#include "runtime/rank_group.h"
#include "runtime/workers.h"
#include "save/destination.h"
#include "save/save_plan.h"
#include "sources/queued.h"
#include "storage/local/standard_output.h"
#include "storage/location.h"
#include "storage/path.h"
#include "storage/run_store.h"

namespace ckpt {
namespace {

/// One output on its way. In a rank group, only the leader stages and commits.
class Save {
 public:
  Save(const Contents& source, const std::string& path, const SaveOptions& options,
       const Runtime& runtime)
      : source_(source),
        ordered_(source),
        path_(plain_path(path)),
        options_(options),
        runtime_(runtime),
        plan_(with_places([&] { return SavePlan(source, path_, options); })) {
    report().written = is_destination(options);
  }

  SaveReport& report() { return plan_.report(); }
  const Destination& destination() const { return destination_.value(); }

  // Damage is always the source's; anything else without a place concerns the target.
  template <class Work>
  std::invoke_result_t<Work> with_places(Work&& work) const {
    try {
      return work();
    } catch (const Error& error) {
      const bool about_source =
          error.kind() == ErrorKind::damaged || error.kind() == ErrorKind::limit;
      rethrow_at(error, about_source ? source_.path : path_ == kStandardStream ? "" : path_, {});
    }
  }

  void to_stream(const Stream& stream) {
    if (plan_.format().footprint != Footprint::file)
      fail_usage("{} is several files, so it cannot go to a pipe",
                 plan_.is_sharded() ? "a set of shards" : plan_.format().name);
    if (options_.verify)
      fail_usage("{} reads the output back, which a pipe does not allow", Option::verify);
    if (runtime_.crew != nullptr) fail_usage("ranks cannot share the writing of a pipe");
    plan_.make(path_, nullptr, runtime_);
    const PlannedBytes& content = plan_.files().at(0).bytes;
    report().files.push_back({path_, content.size()});
    const std::string manifest = manifest_target();
    if (options_.dry_run) return;
    open_manifest(manifest);
    write_stream(content, stream.write, runtime_, [&] { finish_reading(); });
    if (stream.flush) stream.flush();
    commit_manifest();
  }

  /// Whatever can be refused before writing is refused here.
  void prepare(bool is_among_others) {
    if (path_.empty()) fail_usage("the output path is empty");
    const std::string manifest = manifest_target();
    const auto survey = [&](bool clear_up) {
      destination_.emplace(path_, plan_.format(), options_, manifest,
                           clear_up ? &runtime_ : nullptr);
    };
    if (leads(runtime_)) survey(!options_.dry_run);
    from_leader(runtime_, "the target is cleared up");
    if (!leads(runtime_)) survey(false);
    plan_.make(destination().name(), destination().neighbours(), runtime_);
    destination_.value().admit(plan_.files(), is_among_others, report());
    report().files.reserve(plan_.files().size());
    for (const PlannedFile& file : plan_.files())
      report().files.push_back({destination().shown(file), file.bytes.size()});
    // Its staging folder would change what a slower rank finds in the target.
    from_leader(runtime_, "the target is surveyed");
    if (!options_.dry_run) open_manifest(manifest);
  }

  /// `staging` is null on a rank that does not lead. False if the output read back unequal.
  bool write(Staging* staging) {
    if (staging != nullptr) output_ = destination_.value().add_output(*staging, plan_.files());
    staging_ = staging;
    const std::string token =
        from_leader(runtime_, "the staging folder is made",
                    output_ && runtime_.crew != nullptr ? output_->token() : "");
    if (!output_) output_ = destination().join_output(token);
    report().shared_bytes = write_files(plan_.files(), *output_, runtime_, sharing());
    if (options_.verify) plan_.free_file_contents();
    finish_reading();
    if (options_.verify) read_back();
    return report().findings.empty();
  }

  StagedOutput staged() {
    const PlannedFile& largest = largest_of(plan_.files());
    return {plan_.contents(), *staging_, *output_, largest, destination().shown(largest),
            report().files};
  }

  void keep_permissions() const { output_->keep_permissions(staged_files(plan_.files())); }

  Change change() const {
    return with_places([&] { return destination().change(plan_.files()); });
  }

  void warn(const std::vector<Warning>& warnings) {
    report().warnings.insert(report().warnings.end(), warnings.begin(), warnings.end());
  }

  void commit_manifest() {
    if (manifest_) warn(manifest_->commit());
  }

 private:
  // A run takes whatever has such a name for one of its checkpoints, however it was written.
  Sharing sharing() const {
    const std::string path = without_trailing_slashes(absolute_path(path_));
    const bool may_be_in_run = base_name(path).starts_with(kCheckpointPrefix) ||
                               base_name(parent_of(path)).starts_with(kCheckpointPrefix);
    return options_.clone && !may_be_in_run ? Sharing::allowed : Sharing::never;
  }

  std::string manifest_target() const {
    return options_.manifest.empty() ? "" : ManifestOutput::target_of(options_.manifest, false);
  }

  void open_manifest(const std::string& target) {
    if (!target.empty() && leads(runtime_)) manifest_.emplace(target, false, options_.sync);
  }

  // A damaged source must not become a clean-looking output.
  void finish_reading() {
    require_checksums(plan_.contents(), runtime_);
    plan_.warn_of_data(runtime_);
    if (options_.manifest.empty()) return;
    const Manifest manifest = make_manifest(plan_.contents(), runtime_);
    if (manifest_) manifest_->stage(manifest);
  }

  void read_back() {
    const Contents& contents = plan_.contents();
#ifdef __GLIBC__
    // The reader's large tables cannot reuse the small pieces that planning has freed.
    constexpr std::size_t kManyValues = 50'000;
    if (contents.graph.size() >= kManyValues) ::malloc_trim(0);
#endif
    std::vector<Finding>& findings = report().findings;
    OpenOptions options;
    options.format = plan_.format().name;
    if (const Companion* program = program_for(contents, options.format))
      options.program = program->path;
    const std::string damage = damage_in([&] {
      const Contents output = read_contents(destination().staged_location(*output_), options);
      findings = compare(contents, output, std::nullopt, runtime_).findings;
      append_findings(findings, check_checksums(output, RecordScope::all, runtime_));
    });
    if (!damage.empty()) findings.push_back({"damaged", "", damage});
    sort_worst_first(findings);
    // Again, to know that the ranks which serve it are still there.
    if (contents.check_remote_parts) contents.check_remote_parts();
  }

  const Contents& source_;
  OrderedReads ordered_;
  std::string path_;
  const SaveOptions& options_;
  const Runtime& runtime_;
  SavePlan plan_;
  std::optional<Destination> destination_;
  std::optional<ManifestOutput> manifest_;
  Staging* staging_ = nullptr;
  std::unique_ptr<OutputFolder> output_;
};

/// The commit of the outputs in one folder.
class Commit {
 public:
  Commit(std::string folder, bool flush, const Runtime& runtime) : folder_(std::move(folder)) {
    const FolderPtr home = folder_at(folder_);
    has_renames_ = home->has_renames();
    staging_ = home->stage(flush, runtime);
  }

  const std::string& folder() const { return folder_; }

  Staging& add(Save& save) {
    saves_.push_back(&save);
    return *staging_;
  }

  /// Throws if what is there now may not be replaced.
  void plan() {
    change_ = {};
    for (const Save* save : saves_) {
      Change more = save->change();
      std::ranges::move(more.installs, std::back_inserter(change_.installs));
      std::ranges::move(more.removals, std::back_inserter(change_.removals));
      std::ranges::move(more.files, std::back_inserter(change_.files));
      change_.replace |= more.replace;
    }
  }

  void carry_out() {
    if (saves_[0]->destination().needs_reserving(change_, has_renames_)) {
      staging_->reserve();
      plan();
    }
    saves_[0]->warn(staging_->commit(change_));
  }

 private:
  std::string folder_;
  bool has_renames_;
  std::unique_ptr<Staging> staging_;
  std::vector<Save*> saves_;
  Change change_;
};

void write_and_commit(const std::vector<Save*>& saves, bool flush, const Runtime& runtime,
                      const BeforeCommit& before_commit) {
  // Newest first, which is the order in which the folders that they made can go again.
  std::forward_list<Commit> commits;
  const auto commit_for = [&](const Save& save) -> Commit& {
    const std::string& home = save.destination().home();
    const auto found = std::find_if(commits.begin(), commits.end(),
                                    [&](const Commit& each) { return each.folder() == home; });
    return found != commits.end() ? *found : commits.emplace_front(home, flush, runtime);
  };
  for (Save* save : saves) {
    const bool equal = save->with_places(
        [&] { return save->write(leads(runtime) ? &commit_for(*save).add(*save) : nullptr); });
    if (equal) continue;
    for (Save* each : saves) each->report().removed.clear();
    return;
  }
  from_leader(runtime, "all is written");
  if (leads(runtime)) {
    for (Save* save : saves) {
      save->with_places([&] {
        save->keep_permissions();
        if (before_commit) before_commit(save->staged());
        throw_if_cancelled(runtime);
      });
    }
    for (Commit& commit : commits) commit.plan();
    for (Commit& commit : commits) commit.carry_out();
    for (Save* save : saves) save->commit_manifest();
  }
  from_leader(runtime, "all is committed");
}

std::vector<SaveReport> save_to_disk(const std::vector<Output>& outputs, const Runtime& runtime,
                                     const BeforeCommit& before_commit) {
  const JobScope scope(runtime);
  std::deque<Save> saves;
  std::vector<Save*> to_write;
  bool flush = false;
  for (const Output& output : outputs) {
    Save& save =
        saves.emplace_back(contents_of(output.checkpoint), output.path, output.options, runtime);
    if (!save.report().written) continue;
    save.with_places([&] { save.prepare(outputs.size() > 1); });
    if (!output.options.dry_run) to_write.push_back(&save);
    flush |= output.options.sync;
  }
  write_and_commit(to_write, flush, runtime, before_commit);
  std::vector<SaveReport> reports;
  reports.reserve(saves.size());
  for (Save& save : saves) reports.push_back(std::move(save.report()));
  return reports;
}

}  // namespace

Stream::Stream(std::ostream& out) {
  const auto require_good = [](const std::ostream& stream) {
    if (!stream) fail(ErrorKind::io, "cannot write to the stream");
  };
  write = [&out, require_good](std::span<const std::byte> data) {
    require_good(out.write(reinterpret_cast<const char*>(data.data()),
                           static_cast<std::streamsize>(data.size())));
  };
  flush = [&out, require_good] { require_good(out.flush()); };
}

const PlannedFile& largest_of(const OutputPlan& plan) {
  return *std::ranges::max_element(plan, {},
                                   [](const PlannedFile& file) { return file.bytes.size(); });
}

std::vector<StagedFile> staged_files(const OutputPlan& plan) {
  std::vector<StagedFile> files;
  files.reserve(plan.size());
  for (const PlannedFile& file : plan) files.push_back({file.path, file.bytes.size()});
  return files;
}

SaveReport save_and_notify(const Checkpoint& checkpoint, const std::string& path,
                           const SaveOptions& options, const Runtime& runtime,
                           const BeforeCommit& before_commit) {
  return std::move(save_to_disk({{checkpoint, path, options}}, runtime, before_commit)[0]);
}

std::vector<SaveReport> save_together(const std::vector<Output>& outputs, const Runtime& runtime) {
  return save_to_disk(outputs, runtime, {});
}

SaveReport save(const Checkpoint& checkpoint, const Stream& stream, const SaveOptions& options,
                const Runtime& runtime) {
  const JobScope scope(runtime);
  Save save(contents_of(checkpoint), std::string(kStandardStream), options, runtime);
  if (save.report().written) save.with_places([&] { save.to_stream(stream); });
  return std::move(save.report());
}

SaveReport save(const Checkpoint& checkpoint, const std::string& path, const SaveOptions& options,
                const Runtime& runtime) {
  if (path != kStandardStream) return save_and_notify(checkpoint, path, options, runtime, {});
  Stream standard_output;
  if (!options.dry_run) standard_output.write = standard_output_sink(runtime);
  return save(checkpoint, standard_output, options, runtime);
}

}  // namespace ckpt

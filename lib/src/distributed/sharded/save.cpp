// The steps of a sharded save. Rank 0 leads: it alone stages, commits and records.
#include "save/save.h"

#include "async/saver.h"
#include "check/manifest.h"
#include "ckpt/sharded.h"
#include "distributed/sharded/agreement.h"
#include "distributed/sharded/own_part.h"
#include "engine/write_engine.h"
#include "formats/dcp/formats.h"
#include "formats/registry.h"
#include "run/committing.h"
#include "runtime/workers.h"
#include "save/destination.h"
#include "storage/location.h"
#include "storage/path.h"

namespace ckpt {
namespace sharded {
namespace {

/// What the other ranks are told of rank 0's report.
struct Outcome {
  std::string path;
  std::vector<std::string> kinds = {};
  std::vector<std::string> messages = {};

  static auto fields(auto& self) { return std::tie(self.path, self.kinds, self.messages); }
};

class ShardedSave {
 public:
  ShardedSave(const Checkpoint& own, const Sharding& sharding, const std::string& path,
              const SaveOptions& options, const Runtime& runtime)
      : link_(*sharding.link),
        runtime_(runtime),
        target_(normal_path(without_trailing_slashes(absolute_path(path)))),
        part_(contents_of(own), sharding, options, runtime) {
    if (sharding.commit) target_ = join_path(target_, name_in_run(*sharding.commit, options));
  }

  SaveReport follow() {
    gather(Offer{target_, part_.holdings()});
    gather(part_.plan(receive<Duties>()));
    const auto place = receive<Invitation>();
    const std::unique_ptr<OutputFolder> output =
        folder_at(place.home)->join_output(place.token, place.subfolder, place.flush);
    part_.write(*output);
    gather(true);
    gather(part_.read_back(*output, receive<ReadBack>()));

    const auto outcome = receive<Outcome>();
    SaveReport report;
    report.path = outcome.path;
    for (std::size_t i = 0; i < outcome.kinds.size(); ++i)
      report.warnings.push_back({outcome.kinds[i], "", outcome.messages.at(i)});
    return report;
  }

  /// Up to the commit. The others go on waiting, until `release`.
  SaveReport lead(const std::string& path, const SaveOptions& options,
                  const BeforeCommit& before_commit) {
    const std::string manifest_path =
        options.manifest.empty() ? "" : ManifestOutput::target_of(options.manifest, false);
    const bool needs_manifest = before_commit || !manifest_path.empty();
    SaveOptions staged_as = options;
    staged_as.verify |= needs_manifest;
    Destination destination(path, format_named(options.format), staged_as, manifest_path,
                            &runtime_);

    Agreement agreement(gather(Offer{target_, part_.holdings()}));
    agreement.place(gather(part_.plan(scatter(agreement.duties()))));
    const OutputPlan files = agreement.files(runtime_);
    SaveReport report;
    report.path = path;
    report.format = options.format;
    agreement.describe_in(report);
    destination.admit(files, false, report);
    for (const PlannedFile& file : files)
      report.files.push_back({destination.shown(file), file.bytes.size()});

    std::optional<ManifestOutput> manifest_file;
    if (!manifest_path.empty()) manifest_file.emplace(manifest_path, false, options.sync);
    const FolderPtr home = folder_at(destination.home());
    const std::unique_ptr<Staging> staging = home->stage(options.sync, runtime_);
    const std::unique_ptr<OutputFolder> output = destination.add_output(*staging, files);
    write_together(
        {absolute_path(destination.home()), output->token(), destination.subfolder(), options.sync},
        *output);
    write_files({files.back()}, *output, runtime_);
    const Digests digests = read_back(agreement, *output, options.verify, needs_manifest);

    if (staged_as.verify) {
      OpenOptions reading;
      reading.format = options.format;
      const Contents whole = read_contents(destination.staged_location(*output), reading);
      const Manifest manifest = needs_manifest ? manifest_from(whole, digests) : Manifest();
      if (manifest_file) manifest_file->stage(manifest);
      const PlannedFile& largest = largest_of(files);
      if (before_commit) {
        before_commit({whole, *staging, *output, largest, destination.shown(largest), report.files,
                       &manifest});
      }
    }
    output->keep_permissions(staged_files(files));
    throw_if_cancelled(runtime_);

    Change change = destination.change(files);
    if (destination.needs_reserving(change, home->has_renames())) {
      staging->reserve();
      change = destination.change(files);
    }
    add_warnings(staging->commit(change), report);
    if (manifest_file) add_warnings(manifest_file->commit(), report);
    return report;
  }

  void release(const SaveReport& report) {
    Outcome outcome{report.path};
    for (const Warning& warning : report.warnings) {
      outcome.kinds.push_back(warning.kind);
      outcome.messages.push_back(Message(warning.message, warning.wording).text_without_remedies());
    }
    scatter(std::vector(link_.world().size, outcome));
  }

  void add_own_warnings(SaveReport& report) { add_warnings(part_.warnings(), report); }

 private:
  using Digests = std::map<std::string, std::string>;

  static void add_warnings(const std::vector<Warning>& warnings, SaveReport& report) {
    report.warnings.insert(report.warnings.end(), warnings.begin(), warnings.end());
  }

  template <class T>
  std::vector<T> gather(const T& own) {
    std::vector<T> all;
    for (const std::string& message : link_.gather(pack(own))) all.push_back(unpack<T>(message));
    return all;
  }

  template <class T>
  T scatter(const std::vector<T>& by_rank) {
    std::vector<std::string> messages;
    messages.reserve(by_rank.size());
    for (const T& each : by_rank) messages.push_back(pack(each));
    return unpack<T>(link_.scatter(std::move(messages)));
  }

  template <class T>
  T receive() {
    return scatter<T>({});
  }

  void write_together(const Invitation& invitation, OutputFolder& output) {
    scatter(std::vector(link_.world().size, invitation));
    std::exception_ptr failure;
    try {
      part_.write(output);
    } catch (const Error&) {
      failure = std::current_exception();
    }
    // Even after a failure: what the others write once the output is dropped would be left behind.
    try {
      gather(true);
    } catch (const Error&) {
      if (!failure) throw;
    }
    if (failure) std::rethrow_exception(failure);
  }

  Digests read_back(const Agreement& agreement, const OutputFolder& output, bool verify,
                    bool needs_digests) {
    std::vector<ReadBack> requests(link_.world().size, ReadBack{verify});
    if (needs_digests) {
      auto request = requests.begin();
      for (auto& tensors : agreement.unknown_digests()) (request++)->to_digest = std::move(tensors);
    }
    const auto answers = gather(part_.read_back(output, scatter(requests)));
    Digests digests = agreement.known_digests();
    for (std::size_t rank = 0; rank < requests.size(); ++rank) {
      for (std::size_t i = 0; i < requests[rank].to_digest.size(); ++i)
        digests.emplace(requests[rank].to_digest[i].name, answers.at(rank).at(i));
    }
    return digests;
  }

  // Tensors inside other values have no digest yet.
  Manifest manifest_from(const Contents& whole, const Digests& digests) const {
    const std::vector<Named> tensors = tensors_with_details(whole.graph, whole.root);
    std::vector<Scan> scans(tensors.size());
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      if (const auto known = digests.find(tensors[i].name); known != digests.end()) {
        scans[i].digest = known->second;
        continue;
      }
      scans[i] = scan_tensors(whole.graph, {tensors[i]}, {.digests = true}, runtime_)[0];
      if (!scans[i].damage.empty())
        throw Error(ErrorKind::damaged, scans[i].damage, whole.path, tensors[i].name);
    }
    return make_manifest(whole, tensors, scans, runtime_);
  }

  RankLink& link_;
  const Runtime& runtime_;
  std::string target_;
  OwnPart part_;
};

// The work that follows would take the processor from a rank that is still making its snapshot.
void wait_for_all_ranks(RankLink& link) {
  link.scatter(link.gather({}));
}

SaveReport take_part(const Checkpoint& own, const Sharding& sharding, const std::string& path,
                     SaveOptions options, const Runtime& runtime) {
  if (path.empty() || path == kStandardStream) fail_usage("a sharded save needs a folder's path");
  if (options.dry_run || options.global_dst_rank || options.ranks || !options.split.empty() ||
      options.max_shard_size > 0 || runtime.crew != nullptr) {
    fail_usage(
        "in a sharded save each rank writes the pieces that it has, so none of the options "
        "for dividing the output or only planning it apply");
  }
  options.format = torch_dcp_format().name;
  const JobScope scope(runtime);
  wait_for_all_ranks(*sharding.link);
  ShardedSave save(own, sharding, path, options, runtime);
  SaveReport report;
  if (sharding.link->world().rank != 0) {
    report = save.follow();
    report.format = options.format;
  } else {
    const auto lead = [&](const std::string& target, const SaveOptions& chosen,
                          const BeforeCommit& before_commit) {
      return in_file(target, [&] { return save.lead(target, chosen, before_commit); });
    };
    report = sharding.commit ? commit_to_run(without_trailing_slashes(plain_path(path)),
                                             *sharding.commit, options, runtime, lead)
                             : lead(plain_path(path), options, {});
    save.release(report);
  }
  save.add_own_warnings(report);
  return report;
}

void require_link(const Sharding& sharding) {
  if (!sharding.link) fail_usage("a sharded save needs a link to the other ranks");
}

}  // namespace
}  // namespace sharded

SaveReport save_sharded(const Checkpoint& own, const Sharding& sharding, const std::string& path,
                        const SaveOptions& options, const Runtime& runtime) {
  sharded::require_link(sharding);
  try {
    SaveReport report = sharded::take_part(own, sharding, path, options, runtime);
    sharding.link->close(nullptr);
    return report;
  } catch (const Error& error) {
    sharding.link->close(&error);
    throw;
  } catch (...) {
    const Error error(ErrorKind::io, "it was interrupted, or ran out of memory");
    sharding.link->close(&error);
    throw;
  }
}

SaveHandle async_save_sharded(const Checkpoint& own, const Sharding& sharding,
                              const std::string& path, const SaveOptions& options) {
  sharded::require_link(sharding);
  return process_saver().start(
      own,
      [sharding, target = absolute_path(path), chosen = with_absolute_paths(options)](
          const Checkpoint& snapshot) { return save_sharded(snapshot, sharding, target, chosen); });
}

void throw_failed_save() {
  process_saver().throw_unreported_failure();
}

}  // namespace ckpt

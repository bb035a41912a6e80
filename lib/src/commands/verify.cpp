#include <algorithm>
#include <utility>

#include "base/error.h"
#include "check/safety/safety.h"
#include "checkpoint/findings.h"
#include "commands/rank_paths.h"
#include "commands/ranks.h"
#include "commands/report_json.h"
#include "commands/verify_each.h"
#include "formats/model_folder/reading.h"
#include "storage/kept_pipes.h"
#include "storage/location.h"

namespace ckpt::commands {
namespace {

bool selects(const Transforms& transforms) {
  return transforms.root || transforms.state_dict || !transforms.include.empty() ||
         !transforms.exclude.empty();
}

// Whether the request asks for nothing that needs one checkpoint to work on.
bool suits_many_checkpoints(const VerifyRequest& request) {
  return options_for_one_checkpoint(request.reading).empty() && !request.actual &&
         !request.round_trip;
}

void require_work_that_ranks_can_share(const VerifyRequest& request, const Ranks& ranks) {
  if (request.actual && ranks.gathers() &&
      has_rank(request.expected) == has_rank(*request.actual)) {
    fail_usage("with {}, just one of the two checkpoints can be merged from ranks", Option::mpi,
               advice("give it {rank}"));
  }
  if (request.round_trip && !ranks.gathers())
    fail_usage("ranks cannot share {}", Option::roundtrip, Remedy{"leave out", {Option::mpi}, ""});
}

class Verification {
 public:
  Verification(const VerifyRequest& request, const Context& context, VerifyReport& report)
      : request_(request),
        reading_(request.reading),
        report_(report),
        result_(report.result),
        caller_(context, report),
        ranks_(reading_, {request.expected, request.actual.value_or("")}, {}, caller_) {
    if (context.job != nullptr) require_work_that_ranks_can_share(request, ranks_);
  }

  void run() {
    if (request_.expected == "-" && request_.actual == "-")
      fail_usage("only one of the two checkpoints can come from standard input");
    // Judging its safety and reading it each need the bytes of a pipe.
    std::optional<KeptPipes> pipes;
    if (request_.options.safe) pipes.emplace();
    VerifyOptions options = request_.options;
    // A rank that only serves its share has no verdict.
    if (ranks_.gathers() && !ranks_.leads() && options.safe) {
      options.safe = false;
      options.allow.clear();
    }
    result_ =
        with_safety_check(options.safe ? input_paths() : std::vector<std::string>(), reading_.open,
                          options, caller_.context().runtime, [&](const VerifyOptions& others) {
                            options_ = others;
                            check_everything();
                            return result_;
                          });
    pass_on_warnings();
  }

 private:
  void add_paths(const std::string& path, std::optional<unsigned> count,
                 std::vector<std::string>& paths) const {
    if (const MpiJob* job = caller_.context().job) count = job->world().size;
    if (!has_rank(path)) return paths.push_back(path);
    if (!count) return paths.push_back(for_rank(path, launcher_world().value_or(World{}).rank));
    for (unsigned rank = 0; rank < *count; ++rank) paths.push_back(for_rank(path, rank));
  }

  // Of both sides, and of every rank.
  std::vector<std::string> input_paths() const {
    std::vector<std::string> paths;
    add_paths(request_.expected, reading_.ranks, paths);
    if (request_.actual)
      add_paths(*request_.actual, reading_.to_ranks ? reading_.to_ranks : reading_.ranks, paths);
    return paths;
  }

  void check_everything() {
    try {
      check_what_was_named();
    } catch (const Error& error) {
      const bool may_hold_checkpoints = error.kind() == ErrorKind::unsupported && !report_.opened &&
                                        resolve(request_.expected).type() == PathType::folder;
      if (!may_hold_checkpoints || !suits_many_checkpoints(request_)) throw;
      return check_each_in_folder();
    }
    check_other_files();
  }

  void pass_on_warnings() { caller_.warn(std::exchange(result_.warnings, {})); }

  void check_what_was_named() {
    const Runtime runtime = ranks_.runtime();
    // A rank that serves its share is done after that, and may not have the other path at all.
    const bool actual_first = request_.actual && ranks_.is_gathered(*request_.actual);
    std::optional<Checkpoint> actual = actual_first ? read_actual() : std::nullopt;
    if (actual_first && !actual) return;
    const std::optional<Checkpoint> expected =
        read(ranks_, request_.expected, reading_.open, reading_.transforms, reading_.like);
    if (!expected && ranks_.is_gathered(request_.expected)) return;
    if (request_.actual && !actual_first) actual = read_actual();
    if (!expected || (request_.actual && !actual)) return;
    if (!actual) report_.format = expected->format();
    if (request_.list_tensors) {
      for (TensorInfo& tensor : summarize(*expected).tensors)
        report_.tensors.push_back(std::move(tensor.name));
    }
    caller_.begin_cancellable_work();
    result_ = actual ? ckpt::verify(*expected, *actual, options_, runtime)
                     : ckpt::verify(*expected, options_, runtime);
    pass_on_warnings();
    if (request_.round_trip) run_round_trips(*expected, *request_.round_trip, runtime);
  }

  // The rest is the leader's work alone.
  void check_each_in_folder() {
    if (!ranks_.leads()) return;
    caller_.begin_cancellable_work();
    result_ = verify_folder(request_.expected, reading_.open, options_, caller_.context().runtime);
    pass_on_warnings();
  }

  void check_other_files() {
    if (!ranks_.leads()) return;
    caller_.begin_cancellable_work();
    if (request_.actual) {
      other_files_.leave_out(result_);
    } else {
      // Whoever selects the tensors that must be finite does not mean those of other files.
      other_files_.verify(request_.options.finite && !selects(reading_.transforms), result_,
                          caller_.context().runtime);
    }
    pass_on_warnings();
  }

  // Damage is what this command looks for, so it is a finding and not trouble.
  std::optional<Checkpoint> read(const Ranks& ranks, const std::string& path,
                                 const OpenOptions& options, const Transforms& transforms,
                                 const std::string& like) {
    const Ranks::Load load = [&](const auto& own_path) {
      Checkpoint checkpoint = other_files_.open(own_path(path), options);
      report_.opened = true;
      return checkpoint;
    };
    try {
      return ranks.read(path, load, transforms, like);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::damaged || !ranks_.leads()) throw;
      result_.findings.push_back(finding_of(error));
      return std::nullopt;
    }
  }

  std::optional<Checkpoint> read_actual() {
    Transforms transforms = request_.both ? reading_.transforms : Transforms{};
    transforms.tensors_only = reading_.transforms.tensors_only;
    // Each pattern has matched in the first checkpoint. If this one lacks it, that is a difference.
    transforms.allow_unmatched = true;
    const std::string path = request_.actual.value_or("");
    OpenOptions options = reading_.open;
    options.format = request_.actual_format;
    // A conversion writes a variant under the plain names, and beside a config of its own.
    if (!has_variant(path, options.variant)) options.variant.clear();
    if (!request_.both) options.companions.clear();
    return read(ranks_.of_output(), path, options, transforms, request_.both ? reading_.like : "");
  }

  void run_round_trips(const Checkpoint& checkpoint, const RoundTripOptions& options,
                       const Runtime& runtime) {
    std::vector<Finding>& findings = result_.findings;
    const bool unreadable = std::any_of(findings.begin(), findings.end(), [](const Finding& each) {
      return each.kind == "damaged" || each.kind == "checksum" || each.kind == "unfinished";
    });
    if (unreadable) return;
    report_.round_trips = round_trip(checkpoint, options, runtime);
    const std::vector<RoundTrip>& trips = *report_.round_trips;
    for (const RoundTrip& trip : trips) {
      for (Finding finding : trip.findings) {
        const Message message = say("{} after a round trip through {}",
                                    Message(finding.message, finding.wording), trip.format);
        finding.message = message.text();
        finding.wording = message.wording();
        findings.push_back(std::move(finding));
      }
    }
    if (std::all_of(trips.begin(), trips.end(),
                    [](const RoundTrip& trip) { return trip.status == "skipped"; })) {
      findings.push_back(
          {"empty", "", "no format can hold this checkpoint, so no round trip was made"});
    }
  }

  const VerifyRequest& request_;
  const Reading& reading_;
  VerifyOptions options_;  // Without the check of safety.
  VerifyReport& report_;
  ckpt::VerifyReport& result_;
  Caller caller_;
  Ranks ranks_;
  OtherFiles other_files_;
};

}  // namespace

VerifyReport verify(const VerifyRequest& request, const Context& context, VerifyReport* partial) {
  const RemoteScope scope(context.runtime);
  VerifyReport report;
  if (request.round_trip) report.round_trips.emplace();
  Caller caller(context, report);
  std::optional<Verification> verification;
  if (request.each.empty()) verification.emplace(request, context, report);
  try {
    verification ? verification->run() : run_verify_each(request, caller, report);
  } catch (const Error& error) {
    report.ok = false;
    report.error = error;
    report.transfer = scope.transfer();
    if (partial != nullptr) *partial = std::move(report);
    throw;
  }
  report.ok = report.result.findings.empty();
  report.transfer = scope.transfer();
  return report;
}

void write_json(const VerifyReport& report, const Spelling& spelling, const TextSink& sink) {
  write_report(report, spelling, sink, [&](JsonWriter& json) {
    const ckpt::VerifyReport& result = report.result;
    if (!report.format.empty()) json.member("format", report.format);
    json.member("compared", result.compared).member("total_bytes", result.total_bytes);
    json.member("checksummed", result.checksummed);
    add_findings(json, result.findings, spelling);
    if (report.checkpoints) {
      add_rows(json, "checkpoints", *report.checkpoints, [&](const CheckpointVerdict& verdict) {
        json.member("path", verdict.path);
        if (!verdict.format.empty()) json.member("format", verdict.format);
        json.member("ok", verdict.findings.empty());
        add_findings(json, verdict.findings, spelling);
      });
    }
    add_rows(json, "checked", result.checked, [&](const CheckedFile& file) {
      json.member("path", file.path).member("format", file.format);
      json.member("checksummed", file.checksummed).member("whole", file.whole);
    });
    add_unchecked(json, result.unchecked);
    if (!report.round_trips) return;
    add_rows(json, "roundtrips", *report.round_trips, [&](const RoundTrip& trip) {
      json.member("format", trip.format).member("status", trip.status);
      json.member("reason", trip.reason);
    });
  });
}

}  // namespace ckpt::commands

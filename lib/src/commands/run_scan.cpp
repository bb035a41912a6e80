#include <array>
#include <cmath>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "check/diff/update.h"
#include "ckpt/diff.h"
#include "commands/ranks.h"
#include "commands/report_json.h"
#include "run/trainer_log.h"
#include "runtime/workers.h"
#include "storage/location.h"

namespace ckpt::commands {
namespace {

class RunScan {
 public:
  RunScan(const Reading& reading, Caller& caller)
      : reading_(reading),
        caller_(caller),
        opening_{.runtime = caller.context().runtime,
                 .on_warning = [this](const Warning& warning) { warn_once(warning); }} {}
  RunScan(const RunScan&) = delete;
  RunScan& operator=(const RunScan&) = delete;

  ScannedCheckpoint next(const RunEntry& entry) {
    ScannedCheckpoint scanned{entry.id, entry.path, entry.metrics};
    if (entry.sequence == 0) add_trainers_metrics(scanned);
    try {
      measure(scanned);
    } catch (const Error& error) {
      // A trainer that dies leaves such a checkpoint, and one that runs may have pruned this one.
      if (error.kind() != ErrorKind::damaged && error.kind() != ErrorKind::unsupported &&
          (error.kind() != ErrorKind::io || !was_pruned(entry.path)))
        throw;
      scanned.problem = cause_of(error).text_without_remedies();
      caller_.warn(std::array{
          make_warning("passed-over", entry.path,
                       say("{} is passed over: {}", quote(entry.path), cause_of(error)))});
    }
    return scanned;
  }

 private:
  // Most of what is said about one checkpoint holds for all the others.
  void warn_once(const Warning& warning) {
    if (said_.insert(warning.message).second) caller_.warn(std::array{warning});
  }

  void measure(ScannedCheckpoint& scanned) {
    const std::string& path = scanned.path;
    Report unused;
    Caller opener(opening_, unused);
    const Ranks ranks(reading_, {}, {}, opener);
    Checkpoint checkpoint =
        ranks.read(path, opening(path, reading_.open), reading_.transforms, reading_.like).value();
    diffs::measure_update(previous_ ? &contents_of(*previous_) : nullptr, contents_of(checkpoint),
                          caller_.context().runtime, scanned);
    previous_ = std::move(checkpoint);
  }

  bool was_pruned(const std::string& path) const {
    throw_if_cancelled(caller_.context().runtime);
    return !exists_at(path);
  }

  void add_trainers_metrics(ScannedCheckpoint& scanned) {
    const std::string damage = damage_in([&] {
      if (std::optional<TrainerLog> log = read_trainer_log(scanned.path, logged_until_)) {
        logged_until_ = log->step;
        scanned.metrics = std::move(log->metrics);
      } else {
        scanned.metrics = read_orbax_metrics(scanned.path);
      }
    });
    if (!damage.empty())
      caller_.warn(std::array{Warning{"no-metrics", scanned.path, "no metrics from " + damage}});
  }

  const Reading& reading_;
  Caller& caller_;
  Context opening_;
  std::set<std::string> said_;
  std::optional<Checkpoint> previous_;
  double logged_until_ = -HUGE_VAL;
};

void add_scanned(JsonWriter& json, const ScannedCheckpoint& scanned) {
  json.member("id", scanned.id).member("path", scanned.path);
  if (scanned.problem.empty()) {
    json.member("norm", scanned.norm).member("relative", scanned.relative);
    json.member("non_finite", scanned.non_finite);
    if (!scanned.most_changed.empty()) json.member("most_changed", scanned.most_changed);
  } else {
    json.member("norm", nullptr).member("relative", nullptr).member("non_finite", nullptr);
    json.member("problem", scanned.problem);
  }
  json.key("metrics").begin_object();
  for (const auto& [name, figure] : scanned.metrics) json.member(name, figure);
  json.end();
}

}  // namespace

RunScanReport run_scan(const RunScanRequest& request, const Context& context) {
  const RemoteScope scope(context.runtime);
  if (context.job != nullptr) fail_usage("ranks cannot share the scan of a run");
  RunScanReport report;
  Caller caller(context, report);
  RunScan scan(request.reading, caller);
  const std::vector<RunEntry> entries = run_list({request.folder}, context).checkpoints;
  report.ok = !entries.empty();
  for (const RunEntry& entry : entries) {
    const ScannedCheckpoint& scanned = report.checkpoints.emplace_back(scan.next(entry));
    if (!scanned.problem.empty()) report.ok = false;
    if (scanned.non_finite > 0 && !report.first_non_finite)
      report.first_non_finite = report.checkpoints.size() - 1;
  }
  report.transfer = scope.transfer();
  return report;
}

void write_json(const RunScanReport& report, const Spelling& spelling, const TextSink& sink) {
  write_report(report, spelling, sink, [&](JsonWriter& json) {
    add_rows(json, "checkpoints", report.checkpoints,
             [&](const ScannedCheckpoint& scanned) { add_scanned(json, scanned); });
    if (!report.first_non_finite) return void(json.member("first_non_finite", nullptr));
    const ScannedCheckpoint& first = report.checkpoints.at(*report.first_non_finite);
    json.key("first_non_finite").begin_object();
    json.member("id", first.id).member("name", first.first_non_finite).end();
  });
}

}  // namespace ckpt::commands

#include "check/other_files.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "check/file_kinds.h"
#include "check/folder_walk.h"
#include "check/opening.h"
#include "check/safety/safety.h"
#include "checkpoint/findings.h"
#include "formats/wrappers/archive_folder.h"
#include "model/contents.h"
#include "runtime/job.h"
#include "storage/location.h"
#include "storage/path.h"

namespace ckpt {
namespace {

using Paths = std::vector<std::string>;

VerifyReport check(const Checkpoint& checkpoint, const VerifyOptions& options, ReadDepth reading,
                   const Runtime& runtime) {
  if (reading == ReadDepth::all) return verify(checkpoint, options, runtime);
  VerifyReport report;
  if (!contents_of(checkpoint).unfinished.empty())
    report.findings.push_back({"unfinished", "", "it is unfinished"});
  return report;
}

/// Adds the verdicts on all that it visits to one report.
class FolderCheck final : public FolderWalk {
 public:
  FolderCheck(bool allow_unfinished, bool finite, ReadDepth reading, VerifyReport& report,
              const Runtime& runtime)
      : FolderWalk(allow_unfinished, runtime), reading_(reading), report_(report) {
    options_.finite = finite;
  }

  void finish() {
    list_skipped(report_);
    sort_worst_first(report_.findings);
  }

  /// The sums over all that was checked.
  const VerifyReport& totals() const { return totals_; }

 private:
  void flaw(const std::string& /*path*/, Finding finding) override {
    report_.findings.push_back(std::move(finding));
  }

  void visit_folder(const Location& location) override {
    const std::size_t entry = report_.checked.size();
    const std::size_t findings = report_.findings.size();
    FolderWalk::visit_folder(location);
    // Its name stands for all that is in it.
    if (report_.checked.size() > entry && report_.checked[entry].path == location.path)
      report_.checked[entry].whole = report_.findings.size() == findings;
  }

  void judge(const std::string& path, const Opening& opening) override {
    const Checkpoint& checkpoint = opening.checkpoint.value();
    VerifyReport own;
    try {
      own = check(checkpoint, options_, reading_, runtime_);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::io) throw;
      if (error.kind() != ErrorKind::damaged)
        return skip(path, cause_of(error).text_without_remedies(), true);
      own.findings.push_back(make_finding("damaged", error.name(), cause_of(error)));
    }
    report_.checked.push_back({path, checkpoint.format(), own.checksummed, own.findings.empty()});
    totals_.compared += own.compared;
    totals_.total_bytes += own.total_bytes;
    for (Finding& finding : own.findings) name_file(finding, path);
    append_findings(report_.findings, std::move(own.findings));
    add_warnings_on_wholeness(path, checkpoint, report_.warnings);
  }

  VerifyOptions options_;
  ReadDepth reading_;
  VerifyReport& report_;
  VerifyReport totals_;
};

}  // namespace

VerifyReport check_path(const std::string& path, const OpenOptions& open_options,
                        const VerifyOptions& options, ReadDepth reading, const Runtime& runtime) {
  Opening opening(path, open_options);
  const bool needs_one = !open_options.format.empty() || !options.nonzero.empty() ||
                         !options.manifest.empty() || !options.write_manifest.empty();
  const bool alone =
      opening.found_nothing() && !needs_one && resolve(path).type() == PathType::folder;
  if (opening.error && !alone && !opening.failed_as(ErrorKind::damaged))
    throw Error(*opening.error);

  VerifyReport report;
  if (opening.checkpoint) report = check(*opening.checkpoint, options, reading, runtime);
  if (opening.failed_as(ErrorKind::damaged)) report.findings.push_back(finding_of(*opening.error));
  opening.checkpoint.reset();
  FolderCheck folder_check(open_options.allow_unfinished, options.finite, reading, report, runtime);
  folder_check.visit(opening.other_files(), alone);
  folder_check.finish();
  if (!alone) return report;

  // An optimizer's state alone is what a trainer leaves when it dies before it saves the model.
  const auto is_state = [](const CheckedFile& file) {
    return is_trainer_state_name(base_name(file.path));
  };
  if (report.findings.empty() &&
      std::all_of(report.checked.begin(), report.checked.end(), is_state))
    throw Error(*opening.error);
  report.compared = folder_check.totals().compared;
  report.total_bytes = folder_check.totals().total_bytes;
  report.checksummed = !report.checked.empty() &&
                       std::all_of(report.checked.begin(), report.checked.end(),
                                   [](const CheckedFile& file) { return file.checksummed; });
  return report;
}

void check_archived_files(const Contents& contents, VerifyReport& report, const Runtime& runtime) {
  const auto* folder = dynamic_cast<const ArchiveFolder*>(contents.archived_folder.get());
  if (folder == nullptr) return;
  for (const auto& [archive, taken, allow_unfinished] : folder->unsearched()) {
    FolderCheck folder_check(allow_unfinished, false, ReadDepth::all, report, runtime);
    folder_check.visit_archive(archive, taken);
    folder_check.finish();
  }
}

VerifyReport verify_folder(const std::string& path, const OpenOptions& open_options,
                           const VerifyOptions& options, const Runtime& runtime) {
  const JobScope scope(runtime);
  return with_safety_check(
      {path}, open_options, options, runtime, [&](const VerifyOptions& others) {
        return check_path(plain_path(path), open_options, others, ReadDepth::all, runtime);
      });
}

Checkpoint OtherFiles::open(const std::string& path, const OpenOptions& options) {
  Opening opening(plain_path(path), options);
  allow_unfinished_ = options.allow_unfinished;
  if (opening.checkpoint || opening.failed_as(ErrorKind::damaged)) {
    for (std::string& other : opening.other_files()) paths_.push_back(std::move(other));
  }
  if (!opening.checkpoint) throw Error(*opening.error);
  return std::move(*opening.checkpoint);
}

void OtherFiles::verify(bool finite, VerifyReport& report, const Runtime& runtime) const {
  const JobScope scope(runtime);
  FolderCheck folder_check(allow_unfinished_, finite, ReadDepth::all, report, runtime);
  folder_check.visit(paths_, false);
  folder_check.finish();
}

void OtherFiles::leave_out(VerifyReport& report) const {
  Paths checkpoints;
  for (const std::string& path : std::set(paths_.begin(), paths_.end())) {
    report.unchecked.push_back({path, "it is not part of the checkpoint that was compared"});
    if (is_or_holds_checkpoint_name(resolve(path))) checkpoints.push_back(path);
  }
  if (checkpoints.empty()) return;
  report.warnings.push_back(
      {"not-compared", checkpoints[0],
       fmt::format("the comparison leaves out {}; name a file itself to compare it",
                   quote_some(checkpoints, 10))});
}

}  // namespace ckpt

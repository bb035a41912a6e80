#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "ckpt/files.h"
#include "ckpt/inspect.h"
#include "cli/argument_values.h"
#include "cli/spelling.h"
#include "commands/commands.h"
#include "report/findings_output.h"
#include "report/junit.h"
#include "terminal/interruption.h"
#include "terminal/table.h"

namespace ckpt::app {
namespace {

bool selects(const Transforms& transforms) {
  return transforms.root || transforms.state_dict || !transforms.include.empty() ||
         !transforms.exclude.empty();
}

// Whether the command line asks for nothing that needs one checkpoint to work on.
bool suits_many_checkpoints(const Arguments& arguments) {
  const Transforms& steps = arguments.transforms;
  const bool transforms =
      selects(steps) || !steps.strip_prefix.empty() || !steps.add_prefix.empty() ||
      !steps.rename.empty() || steps.preset != Preset::unset || !steps.transpose.empty() ||
      !steps.no_transpose.empty() || !steps.casts.empty() || !steps.view_dtypes.empty();
  return !transforms && arguments.like.empty() && !arguments.verify.actual &&
         !arguments.verify.round_trip;
}

class Verification {
 public:
  Verification(const Arguments& arguments, const Ranks& ranks, Console& console)
      : arguments_(arguments),
        own_(arguments.verify),
        ranks_(ranks),
        console_(console),
        runtime_(ranks.runtime()) {}

  void run() {
    try {
      check_what_was_named();
    } catch (const Error& error) {
      std::error_code ignored;
      const bool may_hold_checkpoints =
          error.kind() == ErrorKind::unsupported && !opened_ &&
          std::filesystem::is_directory(local_path(arguments_.input), ignored);
      if (!may_hold_checkpoints || !suits_many_checkpoints(arguments_)) throw;
      return check_each_in_folder();
    }
    check_other_files();
  }

  void spell_findings() {
    for (Finding& finding : report_.findings) spell_as_flags(finding);
  }

  bool ok() const { return report_.findings.empty(); }

  JunitRun junit(std::string error) const {
    return {
        fmt::format("ckpt verify {}{}", arguments_.input, own_.actual ? " " + *own_.actual : ""),
        tensor_names_, report_.findings, trips_, std::move(error)};
  }

  void add_members(JsonDocument& document) const {
    if (!own_.actual && !format_.empty()) document.text("format", format_);
    document.count("compared", report_.compared);
    document.count("total_bytes", report_.total_bytes);
    document.flag("checksummed", report_.checksummed);
    add_findings(report_.findings, document);
    document.begin_list("checked");
    for (const CheckedFile& file : report_.checked)
      document.item(JsonObject()
                        .text("path", file.path)
                        .text("format", file.format)
                        .flag("checksummed", file.checksummed)
                        .flag("whole", file.whole));
    add_unchecked(report_.unchecked, document);
    if (!own_.round_trip) return;
    document.begin_list("roundtrips");
    for (const RoundTrip& trip : trips_)
      document.item(JsonObject()
                        .text("format", trip.format)
                        .text("status", trip.status)
                        .text("reason", trip.reason));
  }

  void print(const Terminal& out) const {
    print_findings(report_.findings, out);
    Table table({{"ROUND TRIP"}, {"STATUS"}, {"REASON", false, true, Style::plain, true}});
    for (const RoundTrip& trip : trips_)
      table.add({trip.format, trip.status, printable(trip.reason)});
    table.print(out);
    print_whole(opened_ ? "also whole" : "whole", report_.checked, out);
    print_unchecked(own_.actual ? "not compared" : "not checked", report_.unchecked, out);
    const std::string extent =
        fmt::format("{}, {}", counted(report_.compared, "name"), format_size(report_.total_bytes));
    if (!ok()) {
      out.line(fmt::format("{} {}{}", out.styled("FAILED:", Style::red),
                           counted(report_.findings.size(), "finding"),
                           report_.compared > 0 ? " in " + extent : ""));
    } else if (own_.actual) {
      out.line(fmt::format("{} equal{} ({})", out.styled("OK:", Style::green),
                           own_.options.tolerance ? " within the tolerance" : ", bit for bit",
                           extent));
    } else if (!opened_) {
      out.line(fmt::format("{} {} holds {} ({}); {}", out.styled("OK:", Style::green),
                           printable(arguments_.input),
                           counted(report_.checked.size(), "whole checkpoint"), extent,
                           report_.checksummed ? "the checksums match"
                                               : "not all of the data has a checksum to check"));
    } else {
      out.line(fmt::format("{} {} ({}) is whole ({}); {}", out.styled("OK:", Style::green),
                           printable(arguments_.input), format_, extent,
                           !own_.options.manifest.empty() ? "it matches the manifest"
                           : report_.checksummed          ? "its checksums match"
                                                          : "its data has no checksum to check"));
    }
  }

 private:
  void check_what_was_named() {
    if (arguments_.input == "-" && own_.actual == "-")
      fail_usage("only one of the two checkpoints can come from standard input");
    // A rank that serves its share is done after that, and may not have the other path at all.
    const bool actual_first = own_.actual && ranks_.is_gathered(*own_.actual);
    std::optional<Checkpoint> actual = actual_first ? read_actual() : std::nullopt;
    if (actual_first && !actual) return;
    const std::optional<Checkpoint> expected =
        read(arguments_.input, arguments_.open.format, arguments_.transforms, arguments_.like);
    if (!expected && ranks_.is_gathered(arguments_.input)) return;
    if (own_.actual && !actual_first) actual = read_actual();
    if (!expected || (own_.actual && !actual)) return;
    format_ = expected->format();
    if (!own_.junit.empty()) {
      for (TensorInfo& tensor : summarize(*expected).tensors)
        tensor_names_.push_back(std::move(tensor.name));
    }
    const CleanInterruption interruption;
    report_ = actual ? verify(*expected, *actual, own_.options, runtime_)
                     : verify(*expected, own_.options, runtime_);
    console_.warn(report_.warnings);
    if (own_.round_trip) run_round_trips(*expected, *own_.round_trip);
  }

  // The rest is the leader's work alone.
  void check_each_in_folder() {
    if (!ranks_.leads()) return;
    const CleanInterruption interruption;
    report_ = verify_folder(arguments_.input, arguments_.open, own_.options,
                            console_.runtime(arguments_.threads));
    console_.warn(report_.warnings);
  }

  void check_other_files() {
    if (!ranks_.leads()) return;
    const CleanInterruption interruption;
    report_.warnings.clear();
    if (own_.actual) {
      other_files_.leave_out(report_);
    } else {
      // Whoever selects tensors for --finite does not mean those of other files.
      other_files_.verify(own_.options.finite && !selects(arguments_.transforms), report_,
                          console_.runtime(arguments_.threads));
    }
    console_.warn(report_.warnings);
  }

  // Damage is what this command looks for, so it is a finding and not trouble.
  std::optional<Checkpoint> read(const std::string& path, const std::string& format,
                                 const Transforms& transforms, const std::string& like) {
    OpenOptions options = arguments_.open;
    options.format = format;
    try {
      const Ranks::Load load = [&](const auto& for_rank) {
        Checkpoint checkpoint = other_files_.open(for_rank(path), options);
        opened_ = true;
        return checkpoint;
      };
      auto loaded = ranks_.read(path, load, transforms, like);
      return loaded ? std::optional(std::move(loaded->checkpoint)) : std::nullopt;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::damaged) throw;
      if (!ranks_.leads()) throw;
      const char* kind = error.code() == ErrorCode::checksum     ? "checksum"
                         : error.code() == ErrorCode::unfinished ? "unfinished"
                                                                 : "damaged";
      report_.findings.push_back(
          {kind, error.name(), printable(error.file()) + ": " + spell(error.problems(), as_flag)});
      return std::nullopt;
    }
  }

  std::optional<Checkpoint> read_actual() {
    Transforms transforms = own_.both ? arguments_.transforms : Transforms{};
    transforms.tensors_only = arguments_.transforms.tensors_only;
    // Each pattern has matched in the first checkpoint. If this one lacks it, that is a difference.
    transforms.allow_unmatched = true;
    return read(own_.actual.value_or(""), own_.actual_format, transforms,
                own_.both ? arguments_.like : "");
  }

  void run_round_trips(const Checkpoint& checkpoint, const RoundTripOptions& options) {
    const bool unreadable =
        std::any_of(report_.findings.begin(), report_.findings.end(), [](const Finding& finding) {
          return finding.kind == "damaged" || finding.kind == "checksum" ||
                 finding.kind == "unfinished";
        });
    if (unreadable) return;
    trips_ = round_trip(checkpoint, options, runtime_);
    for (const RoundTrip& trip : trips_) {
      for (Finding finding : trip.findings) {
        finding.message += " after a round trip through " + trip.format;
        report_.findings.push_back(std::move(finding));
      }
    }
    if (std::all_of(trips_.begin(), trips_.end(),
                    [](const RoundTrip& trip) { return trip.status == "skipped"; })) {
      report_.findings.push_back(
          {"empty", "", "no format can hold this checkpoint, so no round trip was made"});
    }
  }

  const Arguments& arguments_;
  const VerifyArguments& own_;
  const Ranks& ranks_;
  Console& console_;
  Runtime runtime_;
  OtherFiles other_files_;
  bool opened_ = false;
  std::string format_;
  std::vector<std::string> tensor_names_;
  VerifyReport report_;
  std::vector<RoundTrip> trips_;
};

}  // namespace

Exit run_verify(const Arguments& arguments, const Ranks& ranks, Console& console) {
  const std::string junit = ranks.leads() ? arguments.verify.junit : "";
  if (!junit.empty()) require_junit_target(junit);
  Verification verification(arguments, ranks, console);
  try {
    verification.run();
  } catch (const Error& error) {
    // Otherwise CI would show the report of an earlier run.
    if (!junit.empty())
      console.warn(write_junit(junit, verification.junit(error.message(as_flag))));
    throw;
  }
  verification.spell_findings();
  if (!junit.empty()) console.warn(write_junit(junit, verification.junit({})));
  if (console.json()) {
    console.print_json(verification.ok(),
                       [&](JsonDocument& document) { verification.add_members(document); });
  } else if (!verification.ok() || !console.quiet()) {
    verification.print(console.out());
  }
  return verification.ok() ? Exit::success : Exit::check_failed;
}

}  // namespace ckpt::app

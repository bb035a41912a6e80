#include <fmt/format.h>

#include <algorithm>

#include "ckpt/files.h"
#include "ckpt/text.h"
#include "commands/commands.h"
#include "report/findings.h"
#include "report/junit.h"
#include "terminal/table.h"

namespace ckpt::app {
namespace {

void print_round_trips(const std::vector<RoundTrip>& trips, const Terminal& out) {
  Table table({{"ROUND TRIP"}, {"STATUS"}, {"REASON", false, true, Style::plain, true}});
  for (const RoundTrip& trip : trips) table.add({trip.format, trip.status, printable(trip.reason)});
  table.print(out);
}

std::string safety(const VerifyOptions& options, std::string_view before = " and ") {
  if (!options.safe) return "";
  return fmt::format("{}safe to load{}", before,
                     options.allow.empty() ? "" : " with what is allowed");
}

std::string outcome_of_each(const commands::VerifyRequest& request,
                            const std::vector<commands::CheckpointVerdict>& verdicts,
                            const std::string& extent) {
  if (verdicts.empty()) return "no checkpoint was found";
  const auto failed = std::ranges::count_if(
      verdicts, [](const commands::CheckpointVerdict& each) { return !each.findings.empty(); });
  const std::string all = counted(verdicts.size(), "checkpoint");
  if (failed > 0) return fmt::format("{} of {}", failed, all);
  return fmt::format("{} ({}) {} whole{}", all, extent, verdicts.size() == 1 ? "is" : "are",
                     safety(request.options));
}

std::string outcome(const commands::VerifyRequest& request, const commands::VerifyReport& report) {
  const VerifyReport& result = report.result;
  const std::string extent =
      fmt::format("{}, {}", counted(result.compared, "name"), format_size(result.total_bytes));
  if (report.checkpoints) return outcome_of_each(request, *report.checkpoints, extent);
  const std::string safe = safety(request.options);
  if (!report.ok)
    return counted(result.findings.size(), "finding") +
           (result.compared > 0 ? " in " + extent : "");
  if (request.actual) {
    return fmt::format("equal{} ({}){}",
                       request.options.tolerance ? " within the tolerance" : ", bit for bit",
                       extent, safe);
  }
  if (!report.opened) {
    return fmt::format(
        "{} holds {} ({}){}; {}", printable(without_secrets(request.expected)),
        counted(result.checked.size(), "whole checkpoint"), extent,
        safety(request.options, " and is "),
        result.checksummed ? "the checksums match" : "not all of the data has a checksum to check");
  }
  return fmt::format("{} ({}) is whole ({}){}; {}", printable(without_secrets(request.expected)),
                     report.format, extent, safe,
                     !request.options.manifest.empty() ? "it matches the manifest"
                     : result.checksummed              ? "its checksums match"
                                                       : "its data has no checksum to check");
}

void print_verdict(const commands::VerifyRequest& request, const commands::VerifyReport& report,
                   bool quiet, const Terminal& out) {
  if (report.checkpoints) {
    for (const commands::CheckpointVerdict& each : *report.checkpoints) {
      const bool ok = each.findings.empty();
      if (ok && quiet) continue;
      out.line(fmt::format(
          "{} {}{}", ok ? out.styled("ok    ", Style::green) : out.styled("failed", Style::red),
          printable(each.path), each.format.empty() ? "" : " (" + each.format + ")"));
    }
  }
  print_findings(report.result.findings, out);
  if (report.round_trips) print_round_trips(*report.round_trips, out);
  print_whole(report.opened ? "also whole" : "whole", report.result.checked, out);
  print_unchecked(request.actual ? "not compared" : "not checked", report.result.unchecked, out);
  out.line((report.ok ? out.styled("OK:", Style::green) : out.styled("FAILED:", Style::red)) + " " +
           outcome(request, report));
}

}  // namespace

Exit run_verify(const Arguments& arguments, const commands::Context& context, Console& console) {
  const commands::VerifyRequest& request = arguments.verify;
  const std::string junit = context.job == nullptr || context.job->leads() ? arguments.junit : "";
  if (!junit.empty()) require_junit_target(junit);
  commands::VerifyReport report;
  const auto save_junit = [&] {
    if (junit.empty()) return;
    for (const Warning& warning : write_junit(junit, request, report)) {
      console.warn(warning);
      report.warnings.push_back(warning);
    }
  };
  try {
    report = call_interruptibly(commands::verify, request, context, &report);
  } catch (const Error&) {
    // Otherwise CI would show the report of an earlier run.
    if (report.error) save_junit();
    throw;
  }
  save_junit();
  if (console.json()) {
    console.print_json(report);
  } else if (!report.ok || !console.quiet()) {
    print_verdict(request, report, console.quiet(), console.out());
  }
  return report.ok ? Exit::success : Exit::check_failed;
}

}  // namespace ckpt::app

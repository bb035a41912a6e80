#include <fmt/format.h>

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

std::string outcome(const commands::VerifyRequest& request, const commands::VerifyReport& report) {
  const VerifyReport& result = report.result;
  const std::string extent =
      fmt::format("{}, {}", counted(result.compared, "name"), format_size(result.total_bytes));
  if (!report.ok)
    return counted(result.findings.size(), "finding") +
           (result.compared > 0 ? " in " + extent : "");
  if (request.actual) {
    return fmt::format("equal{} ({})",
                       request.options.tolerance ? " within the tolerance" : ", bit for bit",
                       extent);
  }
  if (!report.opened) {
    return fmt::format(
        "{} holds {} ({}); {}", printable(request.expected),
        counted(result.checked.size(), "whole checkpoint"), extent,
        result.checksummed ? "the checksums match" : "not all of the data has a checksum to check");
  }
  return fmt::format("{} ({}) is whole ({}); {}", printable(request.expected), report.format,
                     extent,
                     !request.options.manifest.empty() ? "it matches the manifest"
                     : result.checksummed              ? "its checksums match"
                                                       : "its data has no checksum to check");
}

void print_verdict(const commands::VerifyRequest& request, const commands::VerifyReport& report,
                   const Terminal& out) {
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
    const std::string suite =
        "ckpt verify " + request.expected + (request.actual ? " " + *request.actual : "");
    for (const Warning& warning : write_junit(junit, suite, report)) {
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
    print_verdict(request, report, console.out());
  }
  return report.ok ? Exit::success : Exit::check_failed;
}

}  // namespace ckpt::app

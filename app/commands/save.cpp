#include <fmt/format.h>

#include "ckpt/text.h"
#include "cli/spelling.h"
#include "commands/commands.h"
#include "report/findings.h"
#include "terminal/table.h"

namespace ckpt::app {
namespace {

void print_plan(const SaveReport& report, const std::vector<Decision>& decisions,
                const Terminal& out) {
  Table steps({{"ACTION"}, {"NAME", false, true}, {"WHY", false, true, Style::plain, true}});
  for (const Decision& decision : decisions)
    steps.add({decision.action, printable(decision.name),
               printable(with_flags(decision.reason, decision.wording))});
  steps.print(out);
  if (!decisions.empty()) out.line();

  constexpr std::size_t kMostFiles = 20;
  Table files({{"FILE", false, true}, {"SIZE", true}});
  for (std::size_t i = 0; i < std::min(report.files.size(), kMostFiles); ++i) {
    files.add({printable(report.files[i].path), format_size(report.files[i].bytes)});
  }
  if (report.files.size() > kMostFiles)
    files.add({fmt::format("and {} more", with_commas(report.files.size() - kMostFiles))});
  files.print(out);
  out.line();
  // Every one of them, since that is what a dry run is for.
  for (const auto* paths : {&report.removed, &report.pruned}) {
    for (const std::string& path : *paths) out.line("would remove " + printable(path));
  }
}

void print_outcome(const SaveReport& report, const SaveOptions& options, const Terminal& out) {
  if (!report.findings.empty()) {
    print_findings(report.findings, out);
    out.line(fmt::format("{} the output did not read back equal, so {} was not written",
                         out.styled("FAILED:", Style::red), printable(report.path)));
    return;
  }
  const std::string shared = report.shared_bytes > 0 ? fmt::format("; {} cloned from the source",
                                                                   format_size(report.shared_bytes))
                                                     : "";
  out.line(fmt::format("{} {} ({}): {}, {}{}{}{}", options.dry_run ? "would write" : "wrote",
                       printable(report.path), report.format, counted(report.tensors, "tensor"),
                       format_size(report.total_bytes), shared,
                       report.dropped > 0 ? "; dropped " + counted(report.dropped, "value") : "",
                       options.verify && !options.dry_run ? "; verified" : ""));
}

void require_one_use_of_standard_output(const std::string& destination, const Console& console) {
  if (destination == "-" && console.json())
    throw Error(ErrorKind::usage, "--json and the output '-' cannot share standard output");
}

// A script takes the bare path of a save into a run folder.
void print_text(const commands::SaveReport& report, bool into_run, bool to_standard_output,
                Console& console) {
  const bool dry_run = report.options.dry_run;
  if (report.ok && into_run && !dry_run) {
    console.out().line(report.result.path);
  } else if (dry_run || !report.ok || (!console.quiet() && !to_standard_output)) {
    if (dry_run) print_plan(report.result, report.decisions, console.out());
    print_outcome(report.result, report.options, console.out());
  }
}

Exit print(commands::SaveReport report, const std::string& destination, bool into_run,
           Console& console) {
  const Exit exit = report.ok ? Exit::success : Exit::check_failed;
  if (console.json()) {
    console.print_json(report);
  } else if (report.result.written || !report.ok) {
    print_text(report, into_run, destination == "-", console);
  }
  return exit;
}

}  // namespace

Exit run_convert(const Arguments& arguments, const commands::Context& context, Console& console) {
  const commands::ConvertRequest& request = arguments.convert;
  require_one_use_of_standard_output(request.destination, console);
  return print(call_interruptibly(commands::convert, request, context), request.destination, false,
               console);
}

Exit run_save(const Arguments& arguments, const commands::Context& context, Console& console) {
  const commands::SaveRequest& request = arguments.save;
  require_one_use_of_standard_output(request.destination, console);
  return print(call_interruptibly(commands::save, request, context), request.destination,
               !request.run.empty(), console);
}

Exit run_average(const Arguments& arguments, const commands::Context& context, Console& console) {
  const commands::AverageRequest& request = arguments.average;
  require_one_use_of_standard_output(request.destination, console);
  commands::SaveReport report = call_interruptibly(commands::average, request, context);
  // Which they are is the run folder's choice, so say it.
  if (!request.run.empty() && !console.json() && !console.quiet() && request.destination != "-") {
    for (const std::string& source : report.sources)
      console.out().line("source: " + printable(source));
  }
  return print(std::move(report), request.destination, false, console);
}

}  // namespace ckpt::app

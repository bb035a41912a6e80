#include <fmt/format.h>

#include "ckpt/text.h"
#include "commands/commands.h"
#include "report/findings.h"
#include "terminal/table.h"

namespace ckpt::app {
namespace {

void print_entries(const std::vector<RunEntry>& entries, const Terminal& out) {
  Table table(
      {{"ID"}, {"COMMIT", true}, {"FORMAT"}, {"PATH", false, true}, {"METRICS", false, true}});
  for (const RunEntry& entry : entries) {
    std::string metrics;
    for (const auto& [name, figure] : entry.metrics)
      metrics += fmt::format("{}{}={:.6g}", metrics.empty() ? "" : " ", printable(name), figure);
    table.add({entry.id.empty() ? "(final)" : printable(entry.id),
               entry.sequence > 0 ? std::to_string(entry.sequence) : "-", entry.format,
               printable(entry.path), metrics});
  }
  table.print(out);
}

Exit print_list(commands::RunListReport report, Console& console) {
  if (console.json()) {
    console.print_json(report);
  } else {
    if (report.final_snapshot) report.checkpoints.push_back(*report.final_snapshot);
    print_entries(report.checkpoints, console.out());
  }
  return Exit::success;
}

// The bare path, for a script to take.
Exit print_path(commands::RunEntryReport report, Console& console) {
  if (console.json()) {
    console.print_json(report);
  } else if (report.checkpoint) {
    const Terminal& out = console.out();
    if (!console.quiet())
      print_unchecked("not checked", report.checkpoint->unchecked, Terminal(stderr));
    out.line(report.checkpoint->path);
  }
  return report.ok ? Exit::success : Exit::check_failed;
}

Exit print_pruned(commands::RunPruneReport report, Console& console) {
  if (console.json()) {
    console.print_json(report);
  } else if (report.dry_run || !console.quiet()) {
    for (const RunEntry& entry : report.removed)
      console.out().line((report.dry_run ? "would remove " : "removed ") + printable(entry.path));
    if (report.removed.empty()) console.out().line("nothing to prune");
  }
  return report.ok ? Exit::success : Exit::trouble;
}

}  // namespace

Exit run_folder_command(const Arguments& arguments, const commands::Context& context,
                        Console& console) {
  const commands::RunRequest& request = arguments.run;
  switch (arguments.command) {
    case Command::run_list: return print_list(commands::run_list(request, context), console);
    case Command::run_latest: return print_path(commands::run_latest(request, context), console);
    case Command::run_final: return print_path(commands::run_final(request, context), console);
    default:
      return print_pruned(call_interruptibly(commands::run_prune, request, context), console);
  }
}

}  // namespace ckpt::app

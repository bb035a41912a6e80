#include <fmt/format.h>

#include <filesystem>

#include "ckpt/files.h"
#include "commands/commands.h"
#include "report/findings_output.h"
#include "terminal/interruption.h"
#include "terminal/table.h"

namespace ckpt::app {
namespace {

JsonObject entry_json(const RunEntry& entry) {
  JsonObject metrics;
  for (const auto& [name, figure] : entry.metrics) metrics.number(name, figure);
  const bool ours = entry.sequence > 0;
  return JsonObject()
      .text("id", entry.id)
      .text("path", entry.path)
      .raw("sequence", ours ? std::to_string(entry.sequence) : "null")
      .raw("format", ours ? json_string(entry.format) : "null")
      .raw("metrics", metrics.str());
}

Exit list(const Run& run, const std::string& folder, Console& console) {
  if (std::error_code why;
      !std::filesystem::exists(std::filesystem::status(local_path(folder), why)))
    throw Error(ErrorKind::io, "cannot open: " + why.message(), folder);
  std::vector<RunEntry> entries = run.list();
  const std::optional<RunEntry> last = run.final_snapshot();
  if (console.json()) {
    console.print_json(true, [&](JsonDocument& document) {
      document.begin_list("checkpoints");
      for (const RunEntry& entry : entries) document.item(entry_json(entry));
      document.raw("final", last ? entry_json(*last).str() : "null");
    });
    return Exit::success;
  }
  if (last) entries.push_back(*last);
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
  table.print(console.out());
  return Exit::success;
}

// The bare path, for a script to take.
Exit print_path(const std::optional<RunEntry>& entry, bool verified, Console& console) {
  if (console.json()) {
    console.print_json(entry.has_value(), [&](JsonDocument& document) {
      document.raw("path", entry ? json_string(entry->path) : "null");
      document.raw("checkpoint", entry ? entry_json(*entry).str() : "null");
      if (entry && verified) add_unchecked(entry->unchecked, document);
    });
  } else if (entry) {
    const Terminal& out = console.out();
    if (!console.quiet()) print_unchecked("not checked", entry->unchecked, Terminal(stderr));
    out.line(entry->path);
  }
  return entry ? Exit::success : Exit::check_failed;
}

Exit prune(const Run& run, const Arguments& arguments, Console& console) {
  const RunArguments& own = arguments.run;
  const PruneReport report = [&] {
    const CleanInterruption interruption;
    return run.prune(own.commit.keep, own.dry_run, console.runtime(arguments.threads));
  }();
  const bool finished = !interrupted();
  console.warn(report.warnings);
  if (console.json()) {
    console.print_json(finished, [&](JsonDocument& document) {
      document.flag("dry_run", own.dry_run);
      document.raw("pruned", json_list(report.removed, [](const RunEntry& entry) {
                     return json_string(entry.path);
                   }));
    });
  } else if (own.dry_run || !console.quiet()) {
    for (const RunEntry& entry : report.removed)
      console.out().line((own.dry_run ? "would remove " : "removed ") + printable(entry.path));
    if (report.removed.empty()) console.out().line("nothing to prune");
  }
  return finished ? Exit::success : Exit::trouble;
}

}  // namespace

Exit run_folder_command(const Arguments& arguments, Console& console) {
  const RunArguments& own = arguments.run;
  const Run run(own.folder);
  if (arguments.command == Command::run_list) return list(run, own.folder, console);
  if (arguments.command == Command::run_prune) return prune(run, arguments, console);
  if (arguments.command == Command::run_final)
    return print_path(run.final_snapshot(), false, console);
  std::vector<Warning> passed_over;
  const std::optional<RunEntry> latest =
      run.latest(own.verify, &passed_over, console.runtime(arguments.threads));
  console.warn(passed_over);
  return print_path(latest, own.verify, console);
}

}  // namespace ckpt::app

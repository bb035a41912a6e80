// `convert` and `save` differ only in where the checkpoint comes from.
#include <fmt/format.h>

#include "cli/argument_values.h"
#include "commands/commands.h"
#include "report/findings_output.h"
#include "terminal/interruption.h"
#include "terminal/table.h"

namespace ckpt::app {
namespace {

void print_plan(const SaveReport& report, const std::vector<Decision>& decisions,
                const Terminal& out) {
  Table steps({{"ACTION"}, {"NAME", false, true}, {"WHY", false, true, Style::plain, true}});
  for (const Decision& decision : decisions)
    steps.add({decision.action, printable(decision.name), printable(decision.reason)});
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
  out.line(fmt::format("{} {} ({}): {}, {}{}{}", options.dry_run ? "would write" : "wrote",
                       printable(report.path), report.format, counted(report.tensors, "tensor"),
                       format_size(report.total_bytes),
                       report.dropped > 0 ? "; dropped " + counted(report.dropped, "value") : "",
                       options.verify && !options.dry_run ? "; verified" : ""));
}

void add_report(const SaveReport& report, const SaveOptions& options,
                const std::vector<Decision>& decisions, JsonDocument& document) {
  document.text("path", report.path);
  document.text("format", report.format);
  document.count("tensor_count", report.tensors);
  document.count("total_bytes", report.total_bytes);
  document.count("dropped", report.dropped);
  document.flag("dry_run", options.dry_run);
  if (options.global_dst_rank) document.flag("written", report.written);
  if (!report.pruned.empty()) document.raw("pruned", json_list(report.pruned, json_string));
  document.raw("removed", json_list(report.removed, json_string));
  document.begin_list("files");
  for (const WrittenFile& file : report.files)
    document.item(JsonObject().text("path", file.path).count("bytes", file.bytes));
  document.begin_list("decisions");
  for (const Decision& each : decisions)
    document.item(JsonObject()
                      .text("name", each.name)
                      .text("action", each.action)
                      .text("reason", each.reason));
  if (options.verify) add_findings(report.findings, document);
}

Exit stand_by(const Arguments& arguments, Console& console) {
  if (console.json()) {
    SaveReport nothing;
    nothing.path = arguments.output;
    nothing.format = arguments.save.format;
    nothing.written = false;
    console.print_json(
        true, [&](JsonDocument& document) { add_report(nothing, arguments.save, {}, document); });
  }
  return Exit::success;
}

Exit write(const Ranks::Load& load, const Arguments& arguments, const Ranks& ranks,
           Console& console) {
  if (arguments.output == "-" && arguments.json)
    fail_usage("--json and the output '-' cannot share standard output");
  if (!ranks.takes_part()) return stand_by(arguments, console);
  std::optional<Ranks::Loaded> loaded =
      ranks.read(ranks.source(), load, arguments.transforms, arguments.like);
  if (!loaded) return Exit::success;
  const std::vector<Decision>& decisions = loaded->decisions;
  // After the transforms, which would otherwise select away what was just set.
  const std::ptrdiff_t said = std::ssize(loaded->checkpoint.warnings());
  for (const std::string& assignment : arguments.assignments)
    assign(loaded->checkpoint, assignment);
  console.warn({loaded->checkpoint.warnings().begin() + said, loaded->checkpoint.warnings().end()});
  const SaveReport report = [&] {
    const CleanInterruption interruption;
    return ranks.write(loaded->checkpoint);
  }();
  console.warn(report.warnings);
  const bool ok = report.findings.empty();
  if (console.json()) {
    console.print_json(ok, [&](JsonDocument& document) {
      add_report(report, arguments.save, decisions, document);
    });
  } else if (ok && !arguments.run.folder.empty() && !arguments.save.dry_run) {
    console.out().line(report.path);
  } else if (arguments.save.dry_run || !ok || (!console.quiet() && arguments.output != "-")) {
    if (arguments.save.dry_run) print_plan(report, decisions, console.out());
    print_outcome(report, arguments.save, console.out());
  }
  return ok ? Exit::success : Exit::check_failed;
}

}  // namespace

Exit run_convert(const Arguments& arguments, const Ranks& ranks, Console& console) {
  return write(opening(arguments.input, arguments.open), arguments, ranks, console);
}

Exit run_save(const Arguments& arguments, const Ranks& ranks, Console& console) {
  if (arguments.items.items.empty() && arguments.items.files.empty() &&
      arguments.assignments.empty()) {
    fail_usage("there is nothing to save; give items such as w=w.npy or w=random:float32:3x4");
  }
  const Ranks::Load load = [&](const auto& for_rank) {
    Items items = arguments.items;
    for (std::string& item : items.items) item = for_rank(item);
    for (std::string& file : items.files) file = for_rank(file);
    return assemble(items, arguments.open);
  };
  return write(load, arguments, ranks, console);
}

}  // namespace ckpt::app

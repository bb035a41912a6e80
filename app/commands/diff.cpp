#include "commands/commands.h"
#include "pages/pages.h"
#include "report/change_tables.h"
#include "report/change_words.h"
#include "report/findings.h"
#include "report/scan.h"

namespace ckpt::app {

Exit run_diff(const Arguments& arguments, const commands::Context& context, Console& console) {
  if (!arguments.html.empty()) require_page_target(arguments.html);
  commands::DiffReport report = commands::diff(arguments.diff, context);
  if (!arguments.html.empty())
    save_page(arguments.html, diff_page(arguments.diff, report), report, console);
  if (console.json()) {
    console.print_json(report);
  } else if (!report.ok || !console.quiet()) {
    const Terminal& out = console.out();
    for (const std::string& sentence : diff_in_words(report)) out.wrapped(sentence);
    print_changes(report, arguments.listing.top, arguments.listing.all, out);
    if (report.ok) print_unchecked("not compared", report.unchecked, out);
  }
  return report.ok ? Exit::success : Exit::check_failed;
}

Exit scan_run(const Arguments& arguments, const commands::Context& context, Console& console) {
  if (!arguments.html.empty()) require_page_target(arguments.html);
  commands::RunScanReport report = commands::run_scan(arguments.scan, context);
  if (!arguments.html.empty())
    save_page(arguments.html, scan_page(arguments.scan, report), report, console);
  if (console.json()) {
    console.print_json(report);
  } else {
    const Terminal& out = console.out();
    for (const std::string& sentence : scan_in_words(report)) out.wrapped(sentence);
    print_scan(report, out);
  }
  return report.ok ? Exit::success : Exit::check_failed;
}

}  // namespace ckpt::app

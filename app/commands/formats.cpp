#include <fmt/format.h>

#include "commands/commands.h"

namespace ckpt::app {

Exit run_formats(Console& console) {
  commands::FormatsReport report = commands::formats();
  if (console.json()) {
    console.print_json(report);
    return Exit::success;
  }
  const Terminal& out = console.out();
  for (const FormatInfo& format : report.formats) {
    std::string chosen_by;
    for (const std::string& suffix : format.suffixes)
      chosen_by += suffix == "/" ? " PATH/" : " " + suffix;
    std::string dtypes;
    for (const DType dtype : format.dtypes) dtypes += fmt::format(" {}", to_string(dtype));
    out.line(out.styled(format.name, Style::bold));
    out.wrapped("  " + format.description);
    out.wrapped("  output:" + (!format.writable    ? " none, it is only read"
                               : chosen_by.empty() ? " --to " + format.name
                                                   : chosen_by));
    out.wrapped("  dtypes:" + dtypes, "          ");
  }
  return Exit::success;
}

}  // namespace ckpt::app

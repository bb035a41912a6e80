#pragma once

#include <optional>

#include "cli/arguments.h"
#include "terminal/console.h"
#include "terminal/interruption.h"

// Each of these calls the library, prints the report and picks the exit code.
namespace ckpt::app {

Exit run_inspect(const Arguments& arguments, const commands::Context& context, Console& console);
Exit run_convert(const Arguments& arguments, const commands::Context& context, Console& console);
Exit run_save(const Arguments& arguments, const commands::Context& context, Console& console);
Exit run_average(const Arguments& arguments, const commands::Context& context, Console& console);
Exit run_verify(const Arguments& arguments, const commands::Context& context, Console& console);
Exit run_diff(const Arguments& arguments, const commands::Context& context, Console& console);
Exit scan_run(const Arguments& arguments, const commands::Context& context, Console& console);
Exit run_folder_command(const Arguments& arguments, const commands::Context& context,
                        Console& console);
Exit run_formats(Console& console);

/// Prints the help or a completion script.
Exit print_text(std::string_view text, Console& console);

/// Writes a page, and adds what that gave cause to say to the report.
void save_page(const std::string& path, std::string_view page, commands::Report& report,
               Console& console);

/// Calls `command`, so that Ctrl-C lets it clean up once there is something to clean up.
template <class Call, class Request, class... More>
auto call_interruptibly(Call command, const Request& request, commands::Context context,
                        More... more) {
  std::optional<CleanInterruption> interruption;
  context.on_cancellable = [&] { interruption.emplace(); };
  return command(request, context, more...);
}

}  // namespace ckpt::app

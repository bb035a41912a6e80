#include <algorithm>
#include <cerrno>
#include <cstring>

#include "commands.h"
#include "interruption.h"

namespace ckpt::app {
namespace {

Exit run(const Arguments& arguments, Console& console) {
  switch (arguments.command) {
    case Command::inspect: return run_inspect(arguments, console);
    case Command::convert: return run_convert(arguments, console);
    case Command::save: return run_save(arguments, console);
    case Command::verify: return run_verify(arguments, console);
    case Command::formats: return run_formats(console);
    case Command::run_list:
    case Command::run_latest:
    case Command::run_final:
    case Command::run_prune: return run_folder_command(arguments, console);
    case Command::none: break;
  }
  return Exit::success;
}

Exit run_and_report(int argc, char** argv) {
  // A command line that does not parse still gets its error as JSON.
  const bool json =
      std::any_of(argv + 1, argv + argc, [](std::string_view word) { return word == "--json"; });
  std::optional<Console> console;
  const auto report = [&](const Error& error) {
    (console ? *console : console.emplace(json, false)).print_error(error);
  };
  try {
    const Arguments arguments = parse_command_line(argc, argv);
    const Exit exit = run(arguments, console.emplace(arguments.json, arguments.quiet));
    console->flush_notes();
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
      throw Error(ErrorKind::io, std::string("cannot write: ") + std::strerror(errno),
                  "standard output");
    }
    return exit;
  } catch (const Error& error) {
    report(interrupted() ? Error(ErrorKind::io, "interrupted; nothing was changed") : error);
  } catch (const std::bad_alloc&) {
    report(Error(ErrorKind::limit, "out of memory"));
  } catch (const std::exception& error) {
    report(Error(ErrorKind::io, std::string("internal error: ") + error.what()));
  }
  return Exit::trouble;
}

}  // namespace
}  // namespace ckpt::app

int main(int argc, char** argv) {
  const ckpt::app::Exit exit = ckpt::app::run_and_report(argc, argv);
  static_cast<void>(std::fflush(stdout));
  ckpt::app::end_if_interrupted();
  return static_cast<int>(exit);
}

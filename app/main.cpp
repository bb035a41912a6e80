#include <algorithm>
#include <cerrno>
#include <cstring>

#include "cli/completion/completion.h"
#include "commands/commands.h"
#include "terminal/interruption.h"

namespace ckpt::app {
namespace {

Exit run(const Arguments& arguments, Console& console, MpiJob* job) {
  const commands::Context context = console.context(arguments.threads, job);
  switch (arguments.command) {
    case Command::inspect: return run_inspect(arguments, context, console);
    case Command::convert: return run_convert(arguments, context, console);
    case Command::save: return run_save(arguments, context, console);
    case Command::average: return run_average(arguments, context, console);
    case Command::verify: return run_verify(arguments, context, console);
    case Command::diff: return run_diff(arguments, context, console);
    case Command::run_scan: return scan_run(arguments, context, console);
    case Command::formats: return run_formats(console);
    case Command::help: return print_text(arguments.help, console);
    case Command::completion: return print_text(completion_script(arguments.shell), console);
    case Command::run_list:
    case Command::run_latest:
    case Command::run_final:
    case Command::run_prune: return run_folder_command(arguments, context, console);
    case Command::none: break;
  }
  return Exit::success;
}

std::int64_t leading_rank(const Arguments& arguments) {
  const SaveOptions& options =
      arguments.command == Command::convert ? arguments.convert.options : arguments.save.options;
  return options.global_dst_rank.value_or(0);
}

// Runs `work`, and returns what it threw as an error of ours.
template <class Work>
std::optional<Error> error_of(Work&& work) {
  try {
    work();
  } catch (const Error& error) {
    // A commit in a bucket takes time, and says itself how far it had come.
    if (!interrupted() || (error.kind() == ErrorKind::io && error.code() == ErrorCode::unfinished))
      return error;
    return Error(ErrorKind::io, "interrupted; nothing was changed");
  } catch (const std::bad_alloc&) {
    return Error(ErrorKind::limit, "out of memory");
  } catch (const std::exception& error) {
    return Error(ErrorKind::io, std::string("internal error: ") + error.what());
  }
  return std::nullopt;
}

void flush_standard_output() {
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
    throw Error(ErrorKind::io, std::string("cannot write: ") + std::strerror(errno),
                "standard output");
}

Exit run_and_report(int argc, char** argv) {
  // A command line that does not parse still gets its error as JSON.
  const bool json =
      std::any_of(argv + 1, argv + argc, [](std::string_view word) { return word == "--json"; });
  std::optional<Console> console;
  std::optional<MpiJob> job;
  Exit exit = Exit::trouble;
  const std::optional<Error> error = error_of([&] {
    const Arguments arguments = parse_command_line(argc, argv);
    console.emplace(arguments.json, arguments.quiet);
    if (arguments.mpi && !job.emplace(leading_rank(arguments), &interrupted()).leads())
      console->silence();
    const Exit outcome = run(arguments, *console, job ? &*job : nullptr);
    console->flush_notes();
    flush_standard_output();
    exit = outcome;
  });
  if (error) (console ? *console : console.emplace(json, false)).print_error(*error);
  if (!job) return exit;
  // The report goes out first: a launcher ends every rank once one has failed.
  static_cast<void>(std::fflush(stdout));
  const bool leads = job->leads();
  const bool cut_short = error_of([&] {
                           if (error) job->report(*error);
                           exit = static_cast<Exit>(job->finish(static_cast<int>(exit)));
                         }).has_value();
  // The leader's code is the one that its report gave.
  return cut_short && !leads ? Exit::trouble : exit;
}

}  // namespace
}  // namespace ckpt::app

int main(int argc, char** argv) {
  const ckpt::app::Exit exit = ckpt::app::run_and_report(argc, argv);
  static_cast<void>(std::fflush(stdout));
  ckpt::app::end_if_interrupted();
  return static_cast<int>(exit);
}

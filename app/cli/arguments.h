#pragma once

#include <optional>
#include <string>

#include "ckpt/diff.h"

namespace ckpt::app {

enum class Command {
  none,
  inspect,
  convert,
  save,
  average,
  verify,
  diff,
  formats,
  help,
  completion,
  run_list,
  run_latest,
  run_final,
  run_prune,
  run_scan
};

/// How `inspect` and `diff` lay out their tables.
struct ListingArguments {
  bool tree = false;
  std::optional<unsigned> depth;
  bool all = false;
  std::optional<unsigned> top;
};

/// Everything that a command line says. Only the request of `command` is filled in.
struct Arguments {
  Command command = Command::none;
  bool json = false;
  bool quiet = false;
  unsigned threads = 0;
  bool mpi = false;
  ListingArguments listing;
  std::string junit;
  std::string html;
  std::string help;  ///< The text that `help` was asked for.
  std::string shell;

  commands::InspectRequest inspect;
  commands::ConvertRequest convert;
  commands::SaveRequest save;
  commands::AverageRequest average;
  commands::VerifyRequest verify;
  commands::DiffRequest diff;
  commands::RunRequest run;
  commands::RunScanRequest scan;
};

/// Throws a usage error for a bad command line. Gives `Command::none` after printing help or the
/// version.
Arguments parse_command_line(int argc, char** argv);

}  // namespace ckpt::app

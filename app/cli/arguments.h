#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ckpt/io.h"
#include "ckpt/items.h"
#include "ckpt/ranks.h"
#include "ckpt/run.h"
#include "ckpt/transform.h"
#include "ckpt/verify.h"

namespace ckpt::app {

enum class Command {
  none,
  inspect,
  convert,
  save,
  verify,
  formats,
  run_list,
  run_latest,
  run_final,
  run_prune
};

struct InspectArguments {
  bool tree = false;
  std::optional<unsigned> depth;
  bool stats = false;
  bool all = false;
  std::optional<std::string> show;
};

struct VerifyArguments {
  std::optional<std::string> actual;
  std::string actual_format;
  bool both = false;
  VerifyOptions options;
  std::optional<RoundTripOptions> round_trip;
  std::string junit;
};

struct RunArguments {
  std::string folder;  ///< Empty for a save that is not into a run.
  RunCommit commit;
  bool final_snapshot = false;
  bool verify = false;
  bool dry_run = false;
};

struct RankArguments {
  std::optional<unsigned> count;
  Placement placement;
  bool mpi = false;
};

/// Everything that a command line says.
struct Arguments {
  Command command = Command::none;
  bool json = false;
  bool quiet = false;
  unsigned threads = 0;

  std::string input;
  OpenOptions open;
  Transforms transforms;
  std::string like;

  std::string output;
  SaveOptions save;
  Items items;
  std::vector<std::string> assignments;

  InspectArguments inspect;
  VerifyArguments verify;
  RunArguments run;
  RankArguments ranks;
};

/// Throws a usage error for a bad command line. Gives `Command::none` after printing help or the
/// version.
Arguments parse_command_line(int argc, char** argv);

}  // namespace ckpt::app

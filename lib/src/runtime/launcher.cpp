#include "runtime/launcher.h"

#include <algorithm>
#include <climits>
#include <cstdlib>

#include "base/error.h"
#include "base/text.h"
#include "ckpt/ranks.h"

namespace ckpt {
namespace {

struct Variables {
  const char* rank;
  const char* size;
};

// Innermost first: torchrun under Slurm starts several ranks for each of Slurm's tasks.
constexpr Variables kLaunchers[] = {
    {"RANK", "WORLD_SIZE"},
    {"PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"PMI_RANK", "PMI_SIZE"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
    {"SLURM_PROCID", "SLURM_NTASKS"},
};

// Likewise: torchrun, DeepSpeed, Paddle, Open MPI, MPICH, MVAPICH, Cray's PMI and Slurm.
constexpr const char* kLocalSizes[] = {
    "LOCAL_WORLD_SIZE",  "LOCAL_SIZE",
    "PADDLE_LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",   "MV2_COMM_WORLD_LOCAL_SIZE",
    "PMI_LOCAL_SIZE",    "SLURM_STEP_TASKS_PER_NODE",
};

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : trim(value);
}

unsigned number_in(const char* name) {
  const auto number = parse_integer(variable(name));
  if (!number || *number < 0 || *number > INT_MAX)
    fail_usage("the launcher's {} is {}, which is not a count", name, quote(variable(name)));
  return static_cast<unsigned>(*number);
}

}  // namespace

std::optional<World> launcher_world() {
  for (const auto& [rank, size] : kLaunchers) {
    if (variable(rank).empty() || variable(size).empty()) continue;
    const World world{number_in(rank), number_in(size)};
    if (world.rank >= world.size)
      fail_usage("the launcher's {}={} is not below its {}={}", rank, world.rank, size, world.size);
    return world;
  }
  // Taking such a process for the only one would make every rank write.
  for (const auto& [rank, size] : kLaunchers) {
    if (!variable(rank).empty() && number_in(rank) > 0)
      fail_usage("the launcher set {} but not {}", rank, size);
  }
  return std::nullopt;
}

unsigned ranks_on_node() {
  for (const char* name : kLocalSizes) {
    // Slurm lists all nodes, as in "8(x2),4". The fullest is the safe guess for this one.
    std::int64_t most = 0;
    for (const std::string_view node : split(variable(name), ','))
      most = std::max(most, parse_integer(node.substr(0, node.find('('))).value_or(0));
    if (most > 0 && most <= INT_MAX) return static_cast<unsigned>(most);
  }
  return 1;
}

bool is_destination(const SaveOptions& options) {
  if (!options.global_dst_rank) return true;
  const World world = options.world ? *options.world : launcher_world().value_or(World{});
  if (*options.global_dst_rank < 0 || *options.global_dst_rank >= world.size) {
    fail_usage("{} is not in [0, {}): this job has {}",
               Setting(Option::global_dst_rank, std::to_string(*options.global_dst_rank)),
               world.size, count_of(world.size, "rank"));
  }
  return *options.global_dst_rank == world.rank;
}

}  // namespace ckpt

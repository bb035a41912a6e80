#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ckpt/io.h"

// Checkpoints that are spread over the ranks of a job.
namespace ckpt {

/// What torchrun, OneFlow's or Paddle's launcher, Open MPI, MPICH or Slurm says of this process, in
/// that order. Unset if none of them started it. Variables that make no sense are a usage error.
std::optional<World> launcher_world();

/// False if `options.global_dst_rank` names another rank, so that a save would write nothing.
/// Throws a usage error if it names none at all.
bool is_destination(const SaveOptions& options);

/// How tensors are spread over the ranks. All other values are replicas.
struct Placement {
  std::vector<Split> split;          ///< Cut along an axis. The last one that matches wins.
  std::vector<std::string> partial;  ///< Globs of tensors whose parts add up.
  bool allow_unmatched = false;
};

/// The whole checkpoint, from every rank's in order. Replicas are read here, and those that differ
/// are a usage error that names them. Parts are joined and summed when they are read.
Checkpoint merge_ranks(const std::vector<Checkpoint>& ranks, const Placement& placement,
                       const Runtime& runtime = {});

/// One rank's share, as lazy views. Where an axis does not divide evenly, the first ranks get one
/// more. A partial tensor goes to rank 0, and zeros to the others.
Checkpoint cut_for_rank(const Checkpoint& whole, const Placement& placement, World world);

struct Output {
  const Checkpoint& checkpoint;
  std::string path;
  SaveOptions options;
};

/// Saves several checkpoints, of which none takes its name before all are written. Those in one
/// folder are one commit. If a report has findings, nothing was saved.
std::vector<SaveReport> save_together(const std::vector<Output>& outputs,
                                      const Runtime& runtime = {});

}  // namespace ckpt

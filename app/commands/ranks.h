#pragma once

#include <functional>
#include <optional>

#include "ckpt/mpi.h"
#include "cli/arguments.h"
#include "terminal/console.h"

namespace ckpt::app {

/// What the flags for ranks make of a command's reading and writing. Without them, it just reads
/// and writes.
class Ranks {
 public:
  /// One rank's checkpoint. It passes each path through the function that it is given.
  using Load = std::function<Checkpoint(const std::function<std::string(const std::string&)>&)>;

  struct Loaded {
    Checkpoint checkpoint;
    std::vector<Decision> decisions;
  };

  /// `job` is null without `--mpi`. Throws if the flags do not go together.
  Ranks(const Arguments& arguments, Console& console, MpiJob* job);

  /// False on a rank that `--global-dst-rank` leaves with nothing to do.
  bool takes_part() const;
  /// The first input with `{rank}` in it; empty if there is none.
  const std::string& source() const { return source_; }
  /// False on the ranks of an MPI job whose results another one reports.
  bool leads() const { return job_ == nullptr || job_->leads(); }
  /// Whether the checkpoint at `path` is merged over MPI.
  bool is_gathered(const std::string& path) const;
  /// For the work after reading.
  Runtime runtime() const;

  /// Loads, merges and transforms. `path` is the one with `{rank}` in it, if any has. Unset on a
  /// rank that has only served its share, and is done.
  std::optional<Loaded> read(const std::string& path, const Load& load,
                             const Transforms& transforms, const std::string& like) const;
  SaveReport write(const Checkpoint& checkpoint) const;

 private:
  unsigned own_rank() const;

  std::optional<Checkpoint> merged(const std::string& path, const Load& load,
                                   const Transforms& selection) const;
  SaveReport write_every_rank(const Checkpoint& whole) const;
  SaveOptions options_for(unsigned rank) const;
  void warn_of_next_rank(const std::string& path) const;

  const Arguments& arguments_;
  const RankArguments& own_;
  Console& console_;
  MpiJob* job_;
  std::string source_;
  bool output_has_rank_;
  bool has_rules_;
  bool gathers_ = false;
};

}  // namespace ckpt::app

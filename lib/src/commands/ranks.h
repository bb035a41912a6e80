#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "commands/caller.h"
#include "commands/recut.h"
#include "transform/steps.h"

namespace ckpt::commands {

/// Where and how a command writes. Empty for one that only reads.
struct Target {
  std::string path = {};
  SaveOptions options = {};
  std::string run = {};
  RunCommit commit = {};
};

/// What the options for ranks make of a command's reading and writing. Without them, it just reads
/// and writes.
class Ranks {
 public:
  /// One rank's checkpoint. It passes each path through the function that it is given.
  using Load = std::function<Checkpoint(const std::function<std::string(const std::string&)>&)>;

  /// Throws if the options do not go together. `reading` and `caller` must outlive it.
  Ranks(const Reading& reading, const std::vector<std::string>& inputs, Target target,
        Caller& caller);

  /// False on a rank that `global_dst_rank` leaves with nothing to do.
  bool takes_part() const;
  /// The first input with `{rank}` in it; empty if there is none.
  const std::string& source() const { return source_; }
  /// False on the ranks of an MPI job whose results another one reports.
  bool leads() const { return job_ == nullptr || job_->leads(); }
  /// Whether the ranks of an MPI job send their parts to the leader, which does the rest alone.
  bool gathers() const { return gathers_; }
  /// Whether the checkpoint at `path` is merged over MPI.
  bool is_gathered(const std::string& path) const;
  /// For the work after reading.
  Runtime runtime() const;

  /// Loads, merges and transforms. `path` is the one with `{rank}` in it, if any has. Unset on a
  /// rank that has only served its share, and is done.
  std::optional<Checkpoint> read(const std::string& path, const Load& load,
                                 const Transforms& transforms, const std::string& like,
                                 std::vector<Decision>* decisions = nullptr,
                                 Stage last = Stage::changes) const;
  /// For reading what a conversion with the same options wrote.
  Ranks of_output() const;
  ckpt::SaveReport write(const Checkpoint& checkpoint) const;

 private:
  bool ends_in_pieces(const std::vector<std::string>& inputs) const;
  void check_options_of_pieces() const;
  void check_options_with_mpi() const;
  void check_options_without_mpi() const;
  void check_other_count() const;
  unsigned own_rank() const;

  std::optional<Checkpoint> merged(const std::string& path, const Load& load,
                                   const Transforms& transforms) const;
  ckpt::SaveReport write_every_rank(const Checkpoint& whole) const;
  SaveOptions with_pieces(SaveOptions options, const Checkpoint& whole) const;
  SaveOptions options_for(unsigned rank) const;
  void warn_of_next_rank(const std::string& path, unsigned count) const;

  std::optional<unsigned> count_;
  std::optional<unsigned> output_count_;
  const Placement& placement_;
  Target target_;
  Caller& caller_;
  MpiJob* job_;
  std::string source_;
  bool output_has_rank_;
  bool has_rules_;
  bool compares_parts_;  // Both sides of a comparison have `{rank}`.
  /// The output is one distributed checkpoint, whose pieces the count and the rules choose.
  bool has_pieces_ = false;
  bool gathers_ = false;
  std::shared_ptr<Recut> recut_;  // Null unless parts are merged and cut again.
  bool reads_output_ = false;
};

/// Runs those stages, and passes on the warnings that they give. `like` is a path, or empty.
std::vector<Decision> transform_and_warn(Checkpoint& checkpoint, Transforms transforms,
                                         const std::string& like, Stages stages, Caller& caller);

/// For `Ranks::read`: opens that path. Both arguments must outlive the result.
Ranks::Load opening(const std::string& path, const OpenOptions& options);

}  // namespace ckpt::commands

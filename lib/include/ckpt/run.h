#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ckpt/async.h"
#include "ckpt/io.h"
#include "ckpt/verify.h"

namespace ckpt {

struct KeepBest {
  std::uint64_t count = 1;
  std::string metric;
  bool highest = false;  ///< Otherwise the lowest values are best. NaN never is.
};

/// Which checkpoints stay: the union of these, and always the newest. Empty: all of them.
struct Retention {
  std::optional<std::uint64_t> last = {};
  /// Empty: the run's previous choice, so that the best are not lost by leaving this out.
  std::vector<KeepBest> best = {};
};

struct RunCommit {
  std::string id;  ///< The checkpoint becomes `checkpoint-ID`. Empty: the final snapshot.
  std::map<std::string, double> metrics = {};
  Retention keep = {};
};

struct RunEntry {
  std::string id;  ///< Empty for the final snapshot.
  std::string path;
  std::string format = {};     ///< Empty if another program wrote it.
  std::uint64_t sequence = 0;  ///< Counts the run's commits from 1; 0 if another program wrote it.
  std::map<std::string, double> metrics = {};
  /// From `latest(true)`: the files in its folder that were not checked.
  std::vector<UncheckedFile> unchecked = {};
};

struct PruneReport {
  std::vector<RunEntry> removed;
  std::vector<Warning> warnings;
};

/// A folder of checkpoints from one training job. All its state is on disk, so any number of
/// threads and processes may use one folder at once.
class Run {
 public:
  explicit Run(std::string folder);

  /// Writes, flushes, records and then prunes. The format defaults to the run's previous one, or
  /// else torch. An id that was used before needs `options.force`.
  SaveReport save(const Checkpoint& checkpoint, const RunCommit& commit,
                  const SaveOptions& options = {}, const Runtime& runtime = {}) const;
  /// As `ckpt::async_save`.
  SaveHandle async_save(const Checkpoint& checkpoint, const RunCommit& commit,
                        const SaveOptions& options = {}) const;

  /// Oldest commit first, after those of other programs, and without the final snapshot.
  std::vector<RunEntry> list() const;
  /// The newest checkpoint that opens; with `verify`, that also matches its manifest to the byte.
  /// That goes for every checkpoint file in its folder. Each one passed over adds a warning.
  std::optional<RunEntry> latest(bool verify = false, std::vector<Warning>* warnings = nullptr,
                                 const Runtime& runtime = {}) const;
  std::optional<RunEntry> final_snapshot() const;

  /// An empty `keep` means the run's previous one. Only what this library wrote is ever removed,
  /// and never the newest or the best that are whole. If it is cancelled after it has removed
  /// something, it returns what it did, with a warning.
  PruneReport prune(const Retention& keep = {}, bool dry_run = false,
                    const Runtime& runtime = {}) const;

 private:
  std::string folder_;
};

}  // namespace ckpt

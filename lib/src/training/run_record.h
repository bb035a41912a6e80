#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "ckpt/run.h"
#include "model/graph.h"

namespace ckpt {

/// What a run folder knows of one commit. It is in the index, and again in the commit's manifest.
struct RunRecord {
  std::uint64_t sequence = 0;
  std::string id;    ///< Empty for the final snapshot.
  std::string name;  ///< In the run folder.
  std::string format;
  std::map<std::string, double> metrics;
  std::vector<std::string> entries;  ///< All that it wrote in the run folder.
  /// Its largest file, by which we know that the checkpoint is still the one that we wrote.
  std::string witness;
  std::string fingerprint;
  std::uint64_t inode = 0;  ///< Of the witness: tells whether an interrupted commit took place.
  Retention keep = {};      ///< The run's rule at the time, so that it outlives the index.

  std::string to_json() const;
  static RunRecord from_json(const Graph& json, Value object);
};

std::string retention_json(const Retention& keep);
Retention retention_from_json(const Graph& json, Value object);

/// The size of a file, and a hash of its two ends. Empty if it is not there.
std::string fingerprint_of(const std::string& path);
/// 0 if it is not there.
std::uint64_t inode_of(const std::string& path);

}  // namespace ckpt

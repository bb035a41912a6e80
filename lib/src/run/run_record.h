#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "base/json_writer.h"
#include "ckpt/run.h"
#include "model/graph.h"
#include "storage/run_store.h"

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
  std::string largest_file;
  /// In a pending manifest it has only the size, if the file could not be read before its commit.
  std::string fingerprint;
  /// Of that file: tells whether an interrupted commit took place.
  std::uint64_t inode = 0;
  Retention keep = {};  ///< The run's rule at the time, so that it outlives the index.
  /// `starts_of` the largest file. Empty in the records of earlier releases.
  std::vector<std::string> starts = {};

  RunFiles files() const { return {entries, largest_file, inode}; }
  std::uint64_t largest_file_size() const;
  bool has_fingerprint() const { return !fingerprint.ends_with(':'); }
  /// Of its largest file, whose bytes may be null.
  void take_fingerprint(const SourcePtr& bytes, std::uint64_t size);
  std::string to_json() const;
  static RunRecord from_json(const Graph& json, Value object);
};

void write_retention(const Retention& keep, JsonWriter& json);
Retention retention_from_json(const Graph& json, Value object);

RunEntry entry_of(const std::string& folder, const RunRecord& record);

/// The size of a file, and a hash of its two ends.
std::string fingerprint_of(const Source& file);
/// Hashes of ever longer beginnings of a file, by which it is known after it was cut short.
std::vector<std::string> starts_of(const Source& file);

}  // namespace ckpt

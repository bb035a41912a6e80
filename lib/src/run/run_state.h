#pragma once

#include <set>
#include <string>
#include <vector>

#include "check/manifest.h"
#include "run/run_record.h"
#include "storage/local/file_lock.h"

namespace ckpt {

/// The hidden state of a run folder, locked for as long as this lives.
///
/// Each commit has a manifest, `SEQUENCE.json`, which holds its record. The index repeats the
/// records so that they need not all be read, and is rebuilt from them if it is lost. A manifest is
/// `SEQUENCE.pending` from just before its checkpoint takes its name until just after; if the
/// writer dies in between, the checkpoint tells whether that rename took place. It is
/// `SEQUENCE.pruning` while a checkpoint of several files is removed.
///
/// The lock may be missing, or bind only this machine. So a sequence number is claimed by a rename
/// that replaces nothing, and any file here may vanish or be renamed by another writer.
class RunState {
 public:
  enum class Access { read, write };

  RunState(std::string folder, Access access, const Runtime& runtime = {}, bool flush = true);
  RunState(const RunState&) = delete;
  RunState& operator=(const RunState&) = delete;

  /// For long reading, which need not hold up other processes.
  void unlock() { lock_ = {}; }
  /// What a writer should tell its user: that there is no lock, or that the index is not written.
  const std::vector<Warning>& warnings() const { return warnings_; }

  /// Of the checkpoints that exist, oldest commit first.
  const std::vector<RunRecord>& records() const { return records_; }
  /// Those that a killed pruning left a part of.
  const std::vector<RunRecord>& half_removed() const { return half_removed_; }
  /// Empty if it is lost.
  std::string manifest_of(std::uint64_t sequence) const;
  bool was_pruned(const std::string& id) const { return pruned_ids_.contains(id); }
  const Retention& retention() const { return retention_; }

  /// Gives the record its sequence number, and notes it as pending.
  void prepare(RunRecord& record, const Manifest& manifest);
  /// The checkpoint has taken its name.
  void confirm(RunRecord& record, const Manifest& manifest);
  /// Removes its checkpoint, and then its manifest. Neither needs room on the disk.
  void remove(const RunRecord& record);
  /// What `keep` leaves out, all of it or the best, stays as it was.
  void set_retention(const Retention& keep);
  /// A failure is only a warning, since the manifests have every record.
  void write_index();

 private:
  void read_index();
  void read_unindexed_manifests();
  std::optional<RunRecord> read_record(std::uint64_t sequence, std::string_view suffix) const;
  void adopt_pending(std::uint64_t sequence);
  void adopt_half_removed(std::uint64_t sequence);
  bool is_taken(std::uint64_t sequence) const;
  void claim(RunRecord& record, const Manifest& manifest);
  bool rename_manifest(std::uint64_t sequence, std::string_view from, std::string_view to) const;
  void drop_outdated_records();
  std::string index_text() const;
  std::string state_file(std::uint64_t sequence, std::string_view suffix) const;
  bool write_state_file(const std::string& path, const std::string& text, bool replace) const;

  std::string folder_;
  std::string hidden_;
  bool writing_;
  bool flush_;
  Runtime runtime_;
  FileLock lock_;
  std::vector<Warning> warnings_;
  std::vector<RunRecord> records_;
  std::vector<RunRecord> half_removed_;
  std::string claimed_;  // The fingerprint of the manifest that `prepare` wrote.
  std::set<std::string> pruned_ids_;
  Retention retention_;
  std::uint64_t last_sequence_ = 0;
};

}  // namespace ckpt

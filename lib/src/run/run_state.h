#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "check/manifest.h"
#include "run/run_record.h"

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
/// that replaces nothing, and any file here may vanish or be renamed by another writer. In a bucket
/// readers take no lock, and a rename may leave both names, of which `SEQUENCE.json` counts.
class RunState {
 public:
  using Access = RunStore::Access;

  RunState(const std::string& folder, Access access, const Runtime& runtime = {},
           bool flush = true);
  RunState(const RunState&) = delete;
  RunState& operator=(const RunState&) = delete;

  RunStore& store() const { return *store_; }
  /// The run folder at the moment that the records are of.
  const Folder& view() const { return *view_; }
  /// For long reading, which need not hold up other processes.
  void unlock() { store_->unlock(); }
  /// What a writer should tell its user: that there is no lock, or that the index is not written.
  std::vector<Warning> warnings() const;

  /// Of the checkpoints that exist, oldest commit first.
  const std::vector<RunRecord>& records() const { return records_; }
  /// Those that a killed pruning left a part of.
  const std::vector<RunRecord>& half_removed() const { return half_removed_; }
  /// Those that are known by their names alone.
  std::vector<RunEntry> unrecorded() const;
  /// Its name in the store. Empty if it is lost.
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
  void load();
  void read_index();
  void read_unindexed_manifests();
  bool has_unrecorded_entry() const;
  std::optional<std::string> text_of(const std::string& name) const;
  std::optional<RunRecord> read_record(std::uint64_t sequence, std::string_view suffix) const;
  void adopt_pending(std::uint64_t sequence);
  void adopt_half_removed(std::uint64_t sequence);
  void complete_fingerprint(RunRecord& record) const;
  void confirm_once(RunRecord& record, const Manifest& manifest);
  void write_index_once();
  bool replace_pending(const RunRecord& record, const Manifest& manifest);
  bool is_taken(std::uint64_t sequence) const;
  void claim(RunRecord& record, const Manifest& manifest);
  void drop_outdated_records(const Folder& folder);
  std::string index_text() const;

  std::unique_ptr<RunStore> store_;
  bool writing_;
  Runtime runtime_;
  FolderPtr view_;
  std::vector<Warning> warnings_;
  std::vector<RunRecord> records_;
  std::vector<RunRecord> half_removed_;
  std::string claimed_;  // The fingerprint of the manifest that `prepare` wrote.
  std::set<std::string> pruned_ids_;
  Retention retention_;
  std::uint64_t last_sequence_ = 0;
};

}  // namespace ckpt

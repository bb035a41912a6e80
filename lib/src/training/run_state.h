#pragma once

#include <set>
#include <string>
#include <vector>

#include "io/descriptor.h"
#include "ops/manifest.h"
#include "training/run_record.h"

namespace ckpt {

/// The hidden state of a run folder, locked for as long as this lives.
///
/// Each commit has a manifest, `SEQUENCE.json`, which holds its record. The index repeats the
/// records so that they need not all be read, and is rebuilt from them if it is lost. A manifest is
/// `SEQUENCE.pending` from just before its checkpoint takes its name until just after; if the
/// writer dies in between, the witness's inode tells whether that rename took place.
class RunState {
 public:
  enum class Access { read, write };

  RunState(std::string folder, Access access, bool flush = true);
  RunState(const RunState&) = delete;
  RunState& operator=(const RunState&) = delete;
  ~RunState();

  /// Of the checkpoints that exist, oldest commit first.
  const std::vector<RunRecord>& records() const { return records_; }
  /// Empty if it is lost.
  std::string manifest_of(std::uint64_t sequence) const;
  bool was_pruned(const std::string& id) const { return pruned_ids_.contains(id); }
  const Retention& retention() const { return retention_; }

  /// Gives the record its sequence number, and notes it as pending.
  void prepare(RunRecord& record, const Manifest& manifest);
  /// The checkpoint has taken its name.
  void confirm(const RunRecord& record);
  /// Its checkpoint has been removed.
  void forget(const RunRecord& record);
  /// What `keep` leaves out, all of it or the best, stays as it was.
  void set_retention(const Retention& keep);
  void write_index();

 private:
  void read_index();
  void read_unindexed_manifests();
  void adopt(const std::string& file, std::uint64_t sequence);
  void drop_outdated_records();
  std::string state_file(std::uint64_t sequence, std::string_view suffix) const;
  void write_state_file(const std::string& path, const std::string& text) const;

  std::string folder_;
  std::string hidden_;
  bool writing_;
  bool flush_;
  Descriptor lock_;
  std::vector<RunRecord> records_;
  std::set<std::string> pruned_ids_;
  Retention retention_;
  std::uint64_t last_sequence_ = 0;
};

}  // namespace ckpt

#include "run/run_state.h"

#include <algorithm>
#include <cerrno>

#include "base/error.h"
#include "base/text.h"
#include "codecs/json.h"
#include "model/expect.h"
#include "run/foreign_runs.h"
#include "run/ownership.h"
#include "runtime/job.h"
#include "sources/basic.h"
#include "storage/location.h"
#include "storage/path.h"
#include "storage/text_file.h"

namespace ckpt {
namespace {

constexpr const char* kIndexName = "index.json";
constexpr std::string_view kVersionKey = "ckpt_run";
constexpr int kVersion = 1;
// Of steps that another writer can undo, if no lock keeps it out.
constexpr int kTries = 100;

std::string state_file(std::uint64_t sequence, std::string_view suffix) {
  return fmt::format("{}.{}", sequence, suffix);
}

// 0 if it is not a manifest.
std::uint64_t sequence_in(std::string_view file) {
  const std::int64_t number = parse_integer(file.substr(0, file.find('.'))).value_or(0);
  return static_cast<std::uint64_t>(std::max<std::int64_t>(number, 0));
}

std::string fingerprint_of_text(std::string text) {
  return fingerprint_of(*memory_source(std::move(text)));
}

// For noting what has happened already, which Ctrl-C must not keep from the bucket.
template <class Work>
void even_if_cancelled(const Work& work) {
  try {
    work();
  } catch (const Error&) {
    if (!job_is_cancelled()) throw;
    const JobScope scope = JobScope::for_winding_up();
    work();
  }
}

[[noreturn]] void fail_too_busy(std::string_view action, const RunStore& store) {
  fail_system(action, join_path(store.folder(), RunStore::kHiddenFolder), EAGAIN);
}

}  // namespace

RunState::RunState(const std::string& folder, Access access, const Runtime& runtime, bool flush)
    : store_(run_store_at(folder, runtime, flush)),
      writing_(access == Access::write),
      runtime_(runtime) {
  if (!store_->lock(access)) {
    view_ = store_->look();
    return;
  }
  // Records of one moment and a folder of another would make a new checkpoint look like a
  // stranger's, and an old one like the latest.
  for (int i = 0; i < kTries; ++i) {
    try {
      load();
      if (writing_ || !store_->has_changed()) return;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::changed) throw;
    }
  }
  fail_too_busy("read it", *store_);
}

void RunState::load() {
  records_.clear();
  half_removed_.clear();
  pruned_ids_.clear();
  retention_ = {};
  view_ = store_->look();
  read_index();
  const std::uint64_t indexed = records_.empty() ? 0 : records_.back().sequence;
  read_unindexed_manifests();
  drop_outdated_records(*view_);
  if (!records_.empty() && records_.back().sequence > indexed) set_retention(records_.back().keep);
}

std::vector<Warning> RunState::warnings() const {
  std::vector<Warning> all = warnings_;
  if (const std::string problem = store_->lock_problem(); !problem.empty()) {
    const std::string& folder = store_->folder();
    all.insert(all.begin(), {"no-lock", folder,
                             fmt::format("cannot lock the run {}: {}", quote(folder), problem)});
  }
  return all;
}

std::vector<RunEntry> RunState::unrecorded() const {
  std::set<std::string> recorded;
  for (const auto* records : {&records_, &half_removed_}) {
    for (const RunRecord& record : *records) recorded.insert(view_->path_of(record.name));
  }
  std::vector<RunEntry> entries = checkpoints_by_name(*view_);
  std::erase_if(entries, [&](const RunEntry& entry) { return recorded.contains(entry.path); });
  return entries;
}

std::string RunState::manifest_of(std::uint64_t sequence) const {
  for (const std::string_view suffix : {"json", "pending"}) {
    if (store_->has(state_file(sequence, suffix))) return state_file(sequence, suffix);
  }
  return {};
}

// Unset if it is not there, or went just now.
std::optional<std::string> RunState::text_of(const std::string& name) const {
  return in_file(store_->path_of(name), [&]() -> std::optional<std::string> {
    std::optional<std::string> bytes = store_->read(name);
    if (!bytes) return std::nullopt;
    return read_text(*memory_source(std::move(*bytes)));
  });
}

void RunState::read_index() {
  const std::string path = store_->path_of(kIndexName);
  // A damaged index is as good as a lost one: the manifests have every record.
  const std::string damage = damage_in([&] {
    const std::optional<std::string> text = text_of(kIndexName);
    if (!text) return;
    Graph json;
    const Value root = parse_json(json, *text);
    if (const std::int64_t version =
            expect_integer(json, json.find(root, kVersionKey), "its version");
        version != kVersion) {
      throw Error(
          ErrorKind::unsupported,
          fmt::format("run index version {} is not known to this ckpt, which reads version {}",
                      version, kVersion),
          path);
    }
    for (const Value record : expect_sequence(json, json.find(root, "checkpoints"), "its list"))
      records_.push_back(RunRecord::from_json(json, record));
    for (const Value id : expect_sequence(json, json.find(root, "pruned"), "its list"))
      pruned_ids_.emplace(json.text(id));
    retention_ = retention_from_json(json, json.find(root, "keep"));
  });
  if (!damage.empty()) records_.clear();
}

void RunState::read_unindexed_manifests() {
  std::set<std::uint64_t> indexed;
  for (const RunRecord& record : records_) indexed.insert(record.sequence);
  const std::uint64_t last_indexed = indexed.empty() ? 0 : *indexed.rbegin();
  last_sequence_ = last_indexed;
  std::vector<std::uint64_t> left_out, pending, being_pruned;
  const auto adopt = [&](std::uint64_t sequence) {
    if (const auto record = read_record(sequence, "json")) records_.push_back(*record);
  };
  const std::vector<std::string> files = store_->names();
  for (const std::string& file : files) {
    const std::uint64_t sequence = sequence_in(file);
    if (sequence == 0) continue;
    last_sequence_ = std::max(last_sequence_, sequence);
    const bool is_pending = file.ends_with(".pending");
    const bool is_mark = file.ends_with(".pruning");
    if ((is_pending || is_mark) && store_->is_remote() &&
        std::ranges::binary_search(files, state_file(sequence, "json"))) {
      if (writing_) store_->try_remove(file);  // Half of a rename.
    } else if (is_mark) {
      being_pruned.push_back(sequence);
    } else if (!indexed.insert(sequence).second) {
      continue;
    } else if (is_pending) {
      pending.push_back(sequence);
    } else if (sequence < last_indexed && store_->is_remote()) {
      left_out.push_back(sequence);
    } else {
      adopt(sequence);
    }
  }
  for (const std::uint64_t sequence : pending) adopt_pending(sequence);
  // Each checkpoint that was deleted by hand leaves one, which would cost a request for ever.
  if (!left_out.empty() && has_unrecorded_entry()) std::ranges::for_each(left_out, adopt);
  for (const std::uint64_t sequence : being_pruned) adopt_half_removed(sequence);
}

bool RunState::has_unrecorded_entry() const {
  std::set<std::string> recorded;
  for (const RunRecord& record : records_)
    recorded.insert(record.entries.begin(), record.entries.end());
  return std::ranges::any_of(view_->names(), [&](const std::string& name) {
    return (name.starts_with(kCheckpointPrefix) || name.starts_with(kFinalName)) &&
           !recorded.contains(name) && !store_->is_uncommitted(name);
  });
}

// A checkpoint whose manifest is damaged as well is left as if another program had written it.
std::optional<RunRecord> RunState::read_record(std::uint64_t sequence,
                                               std::string_view suffix) const {
  std::optional<RunRecord> record;
  damage_in([&] {
    const std::optional<std::string> text = text_of(state_file(sequence, suffix));
    Graph json;
    if (text) record = RunRecord::from_json(json, json.find(parse_json(json, *text), "run"));
  });
  return record && record->sequence == sequence ? record : std::nullopt;
}

void RunState::adopt_pending(std::uint64_t sequence) {
  const std::string name = state_file(sequence, "pending");
  std::optional<RunRecord> record = read_record(sequence, "pending");
  if (!record) return;
  if (!was_committed(*store_, *record, name, records_, runtime_)) {
    // If its writer is alive after all, `confirm` writes it again.
    if (writing_) store_->try_remove(name);
    return;
  }
  std::optional<Manifest> manifest;
  if (!record->has_fingerprint()) {
    complete_fingerprint(*record);
    try {
      if (writing_) manifest = read_manifest(store_->path_of(name));
    } catch (const Error& error) {
      // Damage in it is found when the checkpoint is verified, and must not stop every save.
      if (error.kind() == ErrorKind::io) throw;
    }
  }
  if (manifest) {
    replace_pending(*record, *manifest);
  } else if (writing_) {
    store_->rename(name, state_file(sequence, "json"));
  }
  pruned_ids_.erase(record->id);
  records_.push_back(*record);
}

void RunState::adopt_half_removed(std::uint64_t sequence) {
  const std::optional<RunRecord> record = read_record(sequence, "pruning");
  if (!record) return;
  std::erase_if(records_, [&](const RunRecord& each) { return each.sequence == sequence; });
  const bool saved_again = std::any_of(
      records_.begin(), records_.end(),
      [&](const RunRecord& each) { return each.name == record->name && each.sequence > sequence; });
  if (!saved_again && is_rest_of(*store_, *record, state_file(sequence, "pruning"))) {
    half_removed_.push_back(*record);
    pruned_ids_.insert(record->id);
  } else if (writing_) {
    store_->try_remove(state_file(sequence, "pruning"));
  }
}

// Those whose checkpoint is gone, or was replaced by a later commit.
void RunState::drop_outdated_records(const Folder& folder) {
  std::sort(records_.begin(), records_.end(),
            [](const RunRecord& a, const RunRecord& b) { return a.sequence > b.sequence; });
  std::set<std::string> names;
  std::vector<RunRecord> current;
  for (RunRecord& record : records_) {
    const bool exists = folder.type(record.name) != PathType::missing ||
                        folder.type(record.largest_file) != PathType::missing;
    if (exists && names.insert(record.name).second) {
      current.push_back(std::move(record));
    } else if (writing_ && exists) {
      store_->try_remove(state_file(record.sequence, "json"));
    }
  }
  records_.assign(current.rbegin(), current.rend());
}

// Takes what could not be read before the commit.
void RunState::complete_fingerprint(RunRecord& record) const {
  const std::optional<Witness> file = store_->witness(record.largest_file);
  if (file && file->bytes->size() == record.largest_file_size())
    record.take_fingerprint(file->bytes, file->bytes->size());
}

// For a record that has grown since. False if its number has a manifest already.
bool RunState::replace_pending(const RunRecord& record, const Manifest& manifest) {
  const bool written = store_->write(state_file(record.sequence, "json"),
                                     manifest_text(manifest, record.to_json()), false);
  store_->try_remove(state_file(record.sequence, "pending"));
  return written;
}

bool RunState::is_taken(std::uint64_t sequence) const {
  return store_->has(state_file(sequence, "json")) || store_->has(state_file(sequence, "pruning"));
}

// Takes the record's sequence number, or else the next one that is free.
void RunState::claim(RunRecord& record, const Manifest& manifest) {
  for (int i = 0; i < kTries; ++i) {
    while (!manifest_of(record.sequence).empty() || is_taken(record.sequence)) ++record.sequence;
    const std::string name = state_file(record.sequence, "pending");
    std::string text = manifest_text(manifest, record.to_json());
    if (!store_->write(name, text, false)) continue;
    if (!is_taken(record.sequence)) {
      claimed_ = fingerprint_of_text(std::move(text));
      return;
    }
    store_->try_remove(name);
  }
  fail_too_busy("write in it", *store_);
}

void RunState::prepare(RunRecord& record, const Manifest& manifest) {
  record.sequence = ++last_sequence_;
  record.keep = retention_;
  claim(record, manifest);
}

void RunState::confirm(RunRecord& record, const Manifest& manifest) {
  even_if_cancelled([&] { confirm_once(record, manifest); });
}

void RunState::confirm_once(RunRecord& record, const Manifest& manifest) {
  if (!record.has_fingerprint()) complete_fingerprint(record);
  const auto holds = [&](std::string_view suffix, const std::string& fingerprint) {
    std::optional<std::string> text = store_->read(state_file(record.sequence, suffix));
    return text && fingerprint_of_text(std::move(*text)) == fingerprint;
  };
  const auto promote = [&] {
    if (store_->is_remote()) return replace_pending(record, manifest);
    return store_->rename(state_file(record.sequence, "pending"),
                          state_file(record.sequence, "json"));
  };
  for (int i = 0; i < kTries; ++i) {
    // A writer that took us for dead has either confirmed the manifest or removed it.
    if ((holds("pending", claimed_) && promote()) ||
        holds("json", fingerprint_of_text(manifest_text(manifest, record.to_json())))) {
      pruned_ids_.erase(record.id);
      records_.push_back(record);
      return;
    }
    if (store_->is_remote()) {
      // Its lease has run out, and a number below the index's last might never be looked at.
      store_->look();
      for (const std::string& file : store_->names())
        record.sequence = std::max(record.sequence, sequence_in(file) + 1);
    }
    claim(record, manifest);
  }
  fail_too_busy("write in it", *store_);
}

void RunState::remove(const RunRecord& record) {
  const std::uint64_t sequence = record.sequence;
  const RunFiles files = record.files();
  const std::string manifest = state_file(sequence, "json");
  const std::string mark = state_file(sequence, "pruning");
  // A kill must not leave half a checkpoint to resume from. If the disk has no room even for this,
  // the removal matters more.
  const bool marked = !files.is_one_file() && store_->try_rename(manifest, mark);
  bool begun = false;
  try {
    store_->remove(files, sequence, begun);
  } catch (const Error&) {
    if (marked && !begun) store_->try_rename(mark, manifest);
    throw;
  }
  store_->try_remove(manifest);
  store_->try_remove(mark);
  pruned_ids_.insert(record.id);
  std::erase_if(records_, [sequence](const RunRecord& each) { return each.sequence == sequence; });
}

void RunState::set_retention(const Retention& keep) {
  if (keep.last || !keep.best.empty()) retention_.last = keep.last;
  if (!keep.best.empty()) retention_.best = keep.best;
}

void RunState::write_index_once() {
  drop_outdated_records(*folder_at(store_->folder()));
  const std::string text = index_text();
  for (int i = 0; i < kTries; ++i) {
    if (store_->write(kIndexName, text, true)) return;
  }
  fail_system("write", store_->path_of(kIndexName), EAGAIN);
}

void RunState::write_index() {
  try {
    even_if_cancelled([&] { write_index_once(); });
  } catch (const Error& error) {
    warnings_.push_back({"index-not-written", join_path(store_->folder(), RunStore::kHiddenFolder),
                         fmt::format("the run's index is not up to date, so a new rule for pruning "
                                     "may be forgotten: {}",
                                     error.what())});
  }
}

std::string RunState::index_text() const {
  JsonWriter json;
  json.begin_object(JsonLayout::line_each).member(kVersionKey, kVersion);
  write_retention(retention_, json.key("keep"));
  json.key("checkpoints").begin_array(JsonLayout::line_each);
  for (const RunRecord& record : records_) json.raw(record.to_json());
  json.end().member("pruned", std::vector(pruned_ids_.begin(), pruned_ids_.end()));
  return json.end().finish() + '\n';
}

}  // namespace ckpt

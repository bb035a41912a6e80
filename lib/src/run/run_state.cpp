#include "run/run_state.h"

#include <algorithm>
#include <cerrno>

#include "base/entropy.h"
#include "base/error.h"
#include "base/text.h"
#include "codecs/json.h"
#include "model/expect.h"
#include "run/ownership.h"
#include "run/removal.h"
#include "sources/basic.h"
#include "storage/local/commit/state_files.h"
#include "storage/local/entries.h"
#include "storage/local/input_file.h"
#include "storage/local/local_folder.h"
#include "storage/path.h"
#include "storage/text_file.h"

namespace ckpt {
namespace {

// It must not start with "checkpoint": PyText's resume would trip on it.
constexpr std::string_view kHiddenFolder = ".ckpt-run";
constexpr std::string_view kVersionKey = "ckpt_run";
constexpr int kVersion = 1;
constexpr std::string_view kDraftPrefix = "draft";
constexpr std::string_view kRemovedPrefix = "removed-";
// Of steps that another writer can undo, if no lock keeps it out.
constexpr int kTries = 100;

// Unset if it is not there, or went just now.
std::optional<std::string> text_if_there(const std::string& path) {
  if (path_type(path) == PathType::missing) return std::nullopt;
  try {
    return in_file(path, [&] { return read_text(*open_file(path)); });
  } catch (const Error&) {
    if (path_type(path) != PathType::missing) throw;
    return std::nullopt;
  }
}

}  // namespace

RunState::RunState(std::string folder, Access access, const Runtime& runtime, bool flush)
    : folder_(std::move(folder)),
      hidden_(join_path(folder_, kHiddenFolder)),
      writing_(access == Access::write),
      flush_(flush),
      runtime_(runtime) {
  if (writing_) {
    for (const std::string& made : make_folder_and_parents(hidden_)) {
      if (flush_) flush_folder(parent_of(made));
    }
  }
  if (path_type(hidden_) != PathType::folder) return;
  lock_ = open_lock_file(join_path(hidden_, "lock"), writing_);
  if (lock_.is_open()) {
    const auto mode = writing_ ? FileLock::Mode::exclusive : FileLock::Mode::shared;
    if (lock_.take(mode, runtime) == Locked::unavailable) {
      warnings_.push_back(
          {"no-lock", folder_,
           fmt::format("cannot lock the run {}: {}; saves with different ids are kept apart, but "
                       "do not replace a checkpoint while another process saves or prunes",
                       quote(folder_), lock_.problem())});
    }
  }
  read_index();
  const std::uint64_t indexed = records_.empty() ? 0 : records_.back().sequence;
  read_unindexed_manifests();
  drop_outdated_records();
  if (!records_.empty() && records_.back().sequence > indexed) set_retention(records_.back().keep);
}

std::string RunState::state_file(std::uint64_t sequence, std::string_view suffix) const {
  return join_path(hidden_, fmt::format("{}.{}", sequence, suffix));
}

std::string RunState::manifest_of(std::uint64_t sequence) const {
  for (const std::string_view suffix : {"json", "pending"}) {
    if (entry_exists(state_file(sequence, suffix))) return state_file(sequence, suffix);
  }
  return {};
}

void RunState::read_index() {
  const std::string path = join_path(hidden_, "index.json");
  // A damaged index is as good as a lost one: the manifests have every record.
  const std::string damage = damage_in([&] {
    const std::optional<std::string> text = text_if_there(path);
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
  if (!indexed.empty()) last_sequence_ = *indexed.rbegin();
  std::vector<std::uint64_t> being_pruned;
  for (const std::string& file : list_folder(hidden_)) {
    if (writing_ && (file.starts_with(kDraftPrefix) || file.starts_with(kRemovedPrefix)))
      remove_tree(join_path(hidden_, file));
    const auto number = parse_integer(std::string_view(file).substr(0, file.find('.')));
    if (!number || *number < 1) continue;
    const auto sequence = static_cast<std::uint64_t>(*number);
    last_sequence_ = std::max(last_sequence_, sequence);
    if (file.ends_with(".pruning")) being_pruned.push_back(sequence);
    if (!indexed.insert(sequence).second) continue;
    if (file.ends_with(".pending")) {
      adopt_pending(sequence);
    } else if (const auto record = read_record(sequence, "json")) {
      records_.push_back(*record);
    }
  }
  for (const std::uint64_t sequence : being_pruned) adopt_half_removed(sequence);
}

// A checkpoint whose manifest is damaged as well is left as if another program had written it.
std::optional<RunRecord> RunState::read_record(std::uint64_t sequence,
                                               std::string_view suffix) const {
  std::optional<RunRecord> record;
  damage_in([&] {
    const std::optional<std::string> text = text_if_there(state_file(sequence, suffix));
    Graph json;
    if (text) record = RunRecord::from_json(json, json.find(parse_json(json, *text), "run"));
  });
  return record && record->sequence == sequence ? record : std::nullopt;
}

void RunState::adopt_pending(std::uint64_t sequence) {
  const std::string path = state_file(sequence, "pending");
  const std::optional<RunRecord> record = read_record(sequence, "pending");
  if (!record) return;
  if (was_committed(folder_, *record, path, runtime_)) {
    if (writing_) rename_manifest(sequence, "pending", "json");
    pruned_ids_.erase(record->id);
    records_.push_back(*record);
  } else if (writing_) {
    // If its writer is alive after all, `confirm` writes it again.
    try_remove(path);
  }
}

void RunState::adopt_half_removed(std::uint64_t sequence) {
  const std::optional<RunRecord> record = read_record(sequence, "pruning");
  if (!record) return;
  std::erase_if(records_, [&](const RunRecord& each) { return each.sequence == sequence; });
  const bool saved_again = std::any_of(
      records_.begin(), records_.end(),
      [&](const RunRecord& each) { return each.name == record->name && each.sequence > sequence; });
  if (!saved_again && is_rest_of(folder_, *record, state_file(sequence, "pruning"))) {
    half_removed_.push_back(*record);
    pruned_ids_.insert(record->id);
  } else if (writing_) {
    try_remove(state_file(sequence, "pruning"));
  }
}

// Those whose checkpoint is gone, or was replaced by a later commit.
void RunState::drop_outdated_records() {
  std::sort(records_.begin(), records_.end(),
            [](const RunRecord& a, const RunRecord& b) { return a.sequence > b.sequence; });
  const LocalFolder folder(folder_);
  std::set<std::string> names;
  std::vector<RunRecord> current;
  for (RunRecord& record : records_) {
    const bool exists = folder.type(record.name) != PathType::missing ||
                        folder.type(record.largest_file) != PathType::missing;
    if (exists && names.insert(record.name).second) {
      current.push_back(std::move(record));
    } else if (writing_ && exists) {
      try_remove(state_file(record.sequence, "json"));
    }
  }
  records_.assign(current.rbegin(), current.rend());
}

// False if another writer got in between: it took that name, or cleared the draft away.
bool RunState::write_state_file(const std::string& path, const std::string& text,
                                bool replace) const {
  const std::string draft =
      join_path(hidden_, fmt::format("{}-{:016x}", kDraftPrefix, random_number()));
  return write_through_draft(path, draft, text, replace, flush_);
}

// False if it is not there.
bool RunState::rename_manifest(std::uint64_t sequence, std::string_view from,
                               std::string_view to) const {
  return rename_if_there(state_file(sequence, from), state_file(sequence, to));
}

bool RunState::is_taken(std::uint64_t sequence) const {
  return entry_exists(state_file(sequence, "json")) ||
         entry_exists(state_file(sequence, "pruning"));
}

// Takes the record's sequence number, or else the next one that is free.
void RunState::claim(RunRecord& record, const Manifest& manifest) {
  for (int i = 0; i < kTries; ++i) {
    while (!manifest_of(record.sequence).empty() || is_taken(record.sequence)) ++record.sequence;
    const std::string path = state_file(record.sequence, "pending");
    std::string text = manifest_text(manifest, record.to_json());
    if (!write_state_file(path, text, false)) continue;
    if (!is_taken(record.sequence)) {
      claimed_ = fingerprint_of(*memory_source(std::move(text)));
      return;
    }
    try_remove(path);
  }
  fail_system("write in it", hidden_, EAGAIN);
}

void RunState::prepare(RunRecord& record, const Manifest& manifest) {
  record.sequence = ++last_sequence_;
  record.keep = retention_;
  claim(record, manifest);
}

void RunState::confirm(RunRecord& record, const Manifest& manifest) {
  const auto is_ours = [&](std::string_view suffix) {
    return fingerprint_of(state_file(record.sequence, suffix)) == claimed_;
  };
  for (int i = 0; i < kTries; ++i) {
    // A writer that took us for dead has either confirmed the manifest or removed it.
    if ((is_ours("pending") && rename_manifest(record.sequence, "pending", "json")) ||
        is_ours("json")) {
      pruned_ids_.erase(record.id);
      records_.push_back(record);
      return;
    }
    claim(record, manifest);
  }
  fail_system("write in it", hidden_, EAGAIN);
}

void RunState::remove(const RunRecord& record) {
  const std::uint64_t sequence = record.sequence;
  const std::string manifest = state_file(sequence, "json");
  const std::string mark = state_file(sequence, "pruning");
  // A kill must not leave half a checkpoint to resume from. If the disk has no room even for this,
  // the removal matters more.
  const bool marked = !is_one_file(record) && try_rename(manifest, mark);
  bool begun = false;
  try {
    remove_checkpoint(folder_, record,
                      join_path(hidden_, fmt::format("{}{}", kRemovedPrefix, sequence)), begun);
  } catch (const Error&) {
    if (marked && !begun) try_rename(mark, manifest);
    throw;
  }
  try_remove(manifest);
  try_remove(mark);
  pruned_ids_.insert(record.id);
  std::erase_if(records_, [sequence](const RunRecord& each) { return each.sequence == sequence; });
}

void RunState::set_retention(const Retention& keep) {
  if (keep.last || !keep.best.empty()) retention_.last = keep.last;
  if (!keep.best.empty()) retention_.best = keep.best;
}

void RunState::write_index() {
  try {
    drop_outdated_records();
    const std::string path = join_path(hidden_, "index.json");
    const std::string text = index_text();
    for (int i = 0; i < kTries; ++i) {
      if (write_state_file(path, text, true)) return;
    }
    fail_system("write", path, EAGAIN);
  } catch (const Error& error) {
    warnings_.push_back({"index-not-written", hidden_,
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

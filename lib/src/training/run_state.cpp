#include "training/run_state.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>

#include "codecs/json.h"
#include "io/file_system.h"
#include "io/folder_view.h"
#include "io/input_file.h"
#include "io/path.h"
#include "model/bytes.h"
#include "model/error.h"
#include "model/expect.h"
#include "model/text.h"

namespace ckpt {
namespace {

// It must not start with "checkpoint": PyText's resume would trip on it.
constexpr std::string_view kHiddenFolder = ".ckpt-run";
constexpr std::string_view kVersionKey = "ckpt_run";
constexpr int kVersion = 1;

}  // namespace

RunState::RunState(std::string folder, Access access, bool flush)
    : folder_(std::move(folder)),
      hidden_(join_path(folder_, kHiddenFolder)),
      writing_(access == Access::write),
      flush_(flush) {
  if (writing_) {
    for (const std::string& made : make_folders(hidden_)) {
      if (flush_) flush_folder(parent_of(made));
    }
  }
  if (path_type(hidden_) != PathType::folder) return;
  const std::string lock = join_path(hidden_, "lock");
  lock_ = writing_ ? Descriptor::open(lock, O_RDWR | O_CREAT)
                   : Descriptor(file_system().open(lock, O_RDONLY), lock);
  while (lock_.is_open() && ::flock(lock_.number(), writing_ ? LOCK_EX : LOCK_SH) != 0 &&
         errno == EINTR) {
  }
  read_index();
  const std::uint64_t indexed = records_.empty() ? 0 : records_.back().sequence;
  read_unindexed_manifests();
  drop_outdated_records();
  if (!records_.empty() && records_.back().sequence > indexed) set_retention(records_.back().keep);
}

RunState::~RunState() {
  // Closing would not do: a child that was forked meanwhile shares the lock.
  if (lock_.is_open()) ::flock(lock_.number(), LOCK_UN);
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
  if (!entry_exists(path)) return;
  // A damaged index is as good as a lost one: the manifests have every record.
  const std::string damage = damage_in([&] {
    Graph json;
    const Value root = parse_json(json, read_text_file(path));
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
  for (const std::string& file : list_folder(hidden_)) {
    const auto number = parse_integer(std::string_view(file).substr(0, file.find('.')));
    if (!number || *number < 1) continue;
    const auto sequence = static_cast<std::uint64_t>(*number);
    last_sequence_ = std::max(last_sequence_, sequence);
    // A checkpoint whose manifest is damaged as well is left as if another program had written it.
    if (!indexed.contains(sequence)) damage_in([&] { adopt(file, sequence); });
  }
}

void RunState::adopt(const std::string& file, std::uint64_t sequence) {
  const std::string path = join_path(hidden_, file);
  Graph json;
  const RunRecord record =
      RunRecord::from_json(json, json.find(parse_json(json, read_text_file(path)), "run"));
  if (record.sequence != sequence) return;
  const std::string witness = FolderView(folder_).locate(record.witness);
  if (!file.ends_with(".pending")) {
    records_.push_back(record);
  } else if (inode_of(witness) == record.inode && fingerprint_of(witness) == record.fingerprint) {
    writing_ ? confirm(record) : records_.push_back(record);
  } else if (writing_) {
    file_system().remove(path);
  }
}

// Those whose checkpoint is gone, or was replaced by a later commit.
void RunState::drop_outdated_records() {
  std::sort(records_.begin(), records_.end(),
            [](const RunRecord& a, const RunRecord& b) { return a.sequence > b.sequence; });
  const FolderView folder(folder_);
  std::set<std::string> names;
  std::vector<RunRecord> current;
  for (RunRecord& record : records_) {
    const bool exists = folder.type(record.name) != PathType::missing ||
                        folder.type(record.witness) != PathType::missing;
    if (exists && names.insert(record.name).second) {
      current.push_back(std::move(record));
    } else if (writing_ && exists) {
      file_system().remove(state_file(record.sequence, "json"));
    }
  }
  records_.assign(current.rbegin(), current.rend());
}

void RunState::write_state_file(const std::string& path, const std::string& text) const {
  const std::string draft = join_path(hidden_, "draft");
  Descriptor file = Descriptor::open(draft, O_WRONLY | O_CREAT | O_TRUNC);
  file.write_at(bytes_of(text), 0);
  if (flush_) file.flush();
  file.close();
  if (file_system().rename(draft, path, 0) != 0) fail_system("rename", path, errno);
  if (flush_) flush_folder(hidden_);
}

void RunState::prepare(RunRecord& record, const Manifest& manifest) {
  record.sequence = ++last_sequence_;
  record.keep = retention_;
  write_state_file(state_file(record.sequence, "pending"),
                   manifest_text(manifest, record.to_json()));
}

void RunState::confirm(const RunRecord& record) {
  const std::string manifest = state_file(record.sequence, "json");
  if (file_system().rename(state_file(record.sequence, "pending"), manifest, 0) != 0)
    fail_system("rename", manifest, errno);
  pruned_ids_.erase(record.id);
  records_.push_back(record);
}

void RunState::forget(const RunRecord& record) {
  file_system().remove(state_file(record.sequence, "json"));
  pruned_ids_.insert(record.id);
  std::erase_if(records_, [sequence = record.sequence](const RunRecord& each) {
    return each.sequence == sequence;
  });
}

void RunState::set_retention(const Retention& keep) {
  if (keep.last || !keep.best.empty()) retention_.last = keep.last;
  if (!keep.best.empty()) retention_.best = keep.best;
}

void RunState::write_index() {
  drop_outdated_records();
  std::vector<std::string> lines;
  lines.reserve(records_.size());
  for (const RunRecord& record : records_) lines.push_back("\n    " + record.to_json());
  std::vector<std::string> pruned;
  pruned.reserve(pruned_ids_.size());
  for (const std::string& id : pruned_ids_) pruned.push_back(json_string(id));
  write_state_file(join_path(hidden_, "index.json"),
                   fmt::format("{{\n  \"{}\": {},\n  \"keep\": {},\n  \"checkpoints\": [{}\n  ],\n "
                               " \"pruned\": [{}]\n}}\n",
                               kVersionKey, kVersion, retention_json(retention_), join(lines, ","),
                               join(pruned, ", ")));
}

}  // namespace ckpt

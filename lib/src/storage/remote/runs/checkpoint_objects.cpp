#include "storage/remote/runs/checkpoint_objects.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "runtime/workers.h"
#include "storage/journal_record.h"
#include "storage/path.h"
#include "storage/remote/committed_view.h"

namespace ckpt {

std::uint64_t inode_for(std::string_view writer) {
  // It fits a double, so a program that rewrites the JSON keeps it.
  return writer.empty() ? 0 : (XXH3_64bits(writer.data(), writer.size()) >> 11U) | 1U;
}

CheckpointObjects::CheckpointObjects(Home run, RunFiles files)
    : run_(std::move(run)), files_(std::move(files)) {
  for (const std::string& entry : files_.entries) {
    if (files_.largest_file.starts_with(entry + '/')) {
      add_folder(run_.key_of(entry + '/'));
    } else if (std::optional<ObjectStatus> file = run_.bucket->status(run_.key_of(entry))) {
      objects_.push_back(std::move(file->info));
    }
  }
}

void CheckpointObjects::add_folder(const std::string& prefix) {
  std::set<std::string, std::less<>> files;  // Each is listed before the keys below it.
  const auto is_below_a_file = [&](std::string_view key) {
    for (std::size_t end = key.find('/'); end != key.npos; end = key.find('/', end + 1)) {
      if (files.contains(key.substr(0, end))) return true;
    }
    return false;
  };
  for (ObjectInfo& object : objects_below(*run_.bucket, prefix)) {
    const auto names = split(std::string_view(object.key).substr(prefix.size()), '/');
    const bool is_hidden = std::ranges::any_of(
        names, [](std::string_view name) { return name.starts_with(kHiddenPrefix); });
    has_hidden_ |= is_hidden;
    has_journal_ |= names[0] == kJournalName;
    // A `Folder` shows no key with `..` or `//`, or below a file, so nothing has checked that it is
    // ours.
    const bool is_plain = std::ranges::all_of(
        names, [](std::string_view name) { return file_name_problem(name).empty(); });
    if (!is_plain || is_hidden || is_below_a_file(object.key)) continue;
    files.insert(object.key);
    objects_.push_back(std::move(object));
  }
}

bool CheckpointObjects::have_our_mark(const std::vector<ObjectInfo>& objects) const {
  std::atomic<bool> all = true;
  parallel_for({.threads = kRequestsAtOnce}, objects.size(), [&](std::size_t i, unsigned) {
    if (!all) return;
    const std::optional<ObjectStatus> now = run_.bucket->status(objects[i].key);
    if (!now || now->writer.empty() || inode_for(now->writer) != files_.inode) all = false;
  });
  return all;
}

// Some programs keep an object's mark when they change its bytes.
bool CheckpointObjects::are_untouched(WallTime then) const {
  const auto is_newer = [&](const ObjectInfo& object) { return object.modified > then; };
  return !empty() && std::ranges::none_of(objects_, is_newer) && have_our_mark(objects_);
}

bool CheckpointObjects::are_older_than(WallTime then) const {
  std::vector<ObjectInfo> of_that_second;
  for (const ObjectInfo& object : objects_) {
    if (object.modified > then) return false;
    if (object.modified == then) of_that_second.push_back(object);
  }
  return have_our_mark(of_that_second);
}

bool CheckpointObjects::is_current() const {
  const CheckpointObjects now(run_, files_);
  return std::ranges::equal(objects_, now.objects_, [](const ObjectInfo& a, const ObjectInfo& b) {
    return a.key == b.key && a.version == b.version;
  });
}

void CheckpointObjects::remove(Lease& lease, bool& begun) const {
  // A journal would bring the checkpoint back.
  CommittedView view(run_.bucket, run_.prefix);
  const auto awaits = [&](const std::string& entry) {
    return view.awaits_commit_of(run_.key_of(entry));
  };
  if (has_journal_ || std::ranges::any_of(files_.entries, awaits))
    fail(ErrorKind::io, "a save there has not finished");
  // Stores have no removal on a condition, and checking the data may have taken minutes.
  if (!is_current()) fail_usage("something else has been written in its place");

  // The keys of one request go in any order.
  std::array<std::vector<std::string>, 3> steps;
  const std::string largest_file = run_.key_of(files_.largest_file);
  for (const ObjectInfo& object : objects_) {
    const auto depth = std::ranges::count(object.key.substr(run_.prefix.size()), '/');
    steps[object.key == largest_file ? 2 : depth <= 1 ? 0 : 1].push_back(object.key);
  }
  try {
    for (const std::vector<std::string>& keys : steps) {
      remove_objects(*run_.bucket, keys, &lease);
      begun |= !keys.empty();
    }
  } catch (const Error&) {
    if (!std::exchange(begun, true)) as_far_as_possible([&] { begun = !is_current(); });
    throw;
  }
}

}  // namespace ckpt

#include "storage/remote/commit/settling.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "runtime/job.h"
#include "runtime/workers.h"
#include "storage/remote/commit/copying.h"
#include "storage/remote/commit/open_upload.h"
#include "storage/remote/commit/records.h"
#include "storage/remote/commit/writer_id.h"
#include "storage/remote/listing.h"

namespace ckpt {
namespace {

// A writer on another machine cannot be asked, but a live one leaves a sign each hour.
constexpr std::chrono::hours kAbandonedAfter{24};

bool has_name(const std::vector<std::string>& names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

bool concerns(const JournalRecord& record, const std::string& entry) {
  const auto overlaps = [&](const std::string& other) {
    return other == entry || other.starts_with(entry + '/') || entry.starts_with(other + '/');
  };
  return std::ranges::any_of(record.installs, overlaps) ||
         std::ranges::any_of(record.removals, overlaps);
}

// The files that make the others a checkpoint. An output that is a folder names its own again.
std::set<std::string> last_files_of(const JournalRecord& journal) {
  const std::set<std::string> installs(journal.installs.begin(), journal.installs.end());
  std::set<std::string> last{journal.installs.back()};
  for (const std::string& path : journal.installs) {
    const std::size_t slash = path.find('/');
    if (slash != std::string::npos && installs.contains(path.substr(0, slash))) last.insert(path);
  }
  return last;
}

// All that is old goes before anything new comes, so other programs never see a mixture.
void remove_old(const Home& home, const JournalRecord& journal, const std::set<std::string>& last,
                Lease& lease) {
  Listing listing(home.bucket);
  std::set<std::string> old;
  for (const auto* entries : {&journal.installs, &journal.removals}) {
    for (std::string& key : keys_in(listing, home, *entries)) old.insert(std::move(key));
    for (const std::string& entry : *entries) {
      const std::string key = home.key_of(entry);
      // The empty object by which some programs mark a folder would keep it listed.
      if (listing.is_folder(key)) old.insert(key + '/');
    }
  }
  std::vector<std::string> first;
  for (const std::string& path : last) {
    if (old.erase(home.key_of(path)) != 0) first.push_back(home.key_of(path));
  }
  remove_objects(*home.bucket, first, &lease);
  remove_objects(*home.bucket, {old.begin(), old.end()}, &lease);
}

void settle_claim(const Home& home, Lease& lease) {
  const std::string key = home.key_of(kClaimName);
  const std::optional<JournalRecord> claim = load_record(*home.bucket, key);
  if (!claim) return;
  // First, so that its last file can no longer be completed.
  discard_staging(home, claim->staging);
  if (!home.bucket->status(home.key_of(claim->installs.back())))
    remove_claimed(home, *claim, &lease);
  remove_objects(*home.bucket, {key}, &lease);
}

std::unique_ptr<Lease> take_and_settle_own(const Home& home, IfHeld if_held,
                                           const Runtime& runtime) {
  const std::string key = home.key_of(kLeaseName);
  auto lease =
      if_held == IfHeld::wait ? Lease::take(home.bucket, key) : Lease::try_take(home.bucket, key);
  if (!lease) return nullptr;
  const std::vector<std::string> hidden = Listing(home.bucket).dot_names(home.prefix);
  if (has_name(hidden, kClaimName)) settle_claim(home, *lease);
  if (has_name(hidden, kJournalName)) {
    if (const auto journal = load_record(*home.bucket, home.key_of(kJournalName)))
      apply_journal(home, *journal, *lease, runtime);
  }
  return lease;
}

// By a listing, since a store may refuse a missing object to those who may not list.
bool has_record_on(const Home& home, const std::string& entry) {
  const std::vector<std::string> hidden = Listing(home.bucket).dot_names(home.prefix);
  return std::ranges::any_of(std::array{kJournalName, kClaimName}, [&](std::string_view name) {
    const auto record =
        has_name(hidden, name) ? load_record(*home.bucket, home.key_of(name)) : std::nullopt;
    return record && concerns(*record, entry);
  });
}

// Folders that were saved together have their journal in the folder above.
bool has_record_above(const Home& home) {
  if (home.prefix.empty()) return false;
  const Home above{home.bucket, prefix_above(home.prefix)};
  return has_record_on(above, without_suffix(home.prefix.substr(above.prefix.size()), "/"));
}

void remove_staged(const Home& home, const std::string& staging,
                   const std::vector<ObjectInfo>& objects) {
  const std::size_t start = home.key_of(staging).size() + 1;
  std::vector<std::string> keys;
  for (const ObjectInfo& object : objects) {
    if (OpenUpload::is_note(std::string_view(object.key).substr(start)))
      OpenUpload::abort_noted(home, object.key);
    keys.push_back(object.key);
  }
  remove_objects(*home.bucket, keys);
}

void discard_if_abandoned(const Home& home, const std::string& staging) {
  const std::vector<ObjectInfo> objects = objects_below(*home.bucket, home.key_of(staging + '/'));
  const auto is_recent = [](const ObjectInfo& object) {
    return std::chrono::system_clock::now() - object.modified < kAbandonedAfter;
  };
  if (!writer_has_died(writer_of_staging(staging)) && std::ranges::any_of(objects, is_recent))
    return;
  // Only now, when its writer can no longer commit it.
  const auto journal = load_record(*home.bucket, home.key_of(kJournalName));
  if (!journal || journal->staging != staging) remove_staged(home, staging, objects);
}

}  // namespace

std::unique_ptr<Lease> take_settled(const Home& home, IfHeld if_held, const Runtime& runtime) {
  auto lease = take_and_settle_own(home, if_held, runtime);
  if (!lease || !has_record_above(home)) return lease;
  lease.reset();
  const Home above{home.bucket, prefix_above(home.prefix)};
  if (!take_and_settle_own(above, if_held, runtime)) return nullptr;
  return take_settled(home, if_held, runtime);
}

void settle_entry(const Home& home, const std::string& entry, const Runtime& runtime) {
  if (has_record_on(home, entry) || has_record_above(home))
    take_settled(home, IfHeld::wait, runtime);
}

void apply_journal(const Home& home, const JournalRecord& journal, Lease& lease,
                   const Runtime& runtime) {
  const Bucket& bucket = *home.bucket;
  const std::string staged = staged_prefix(home.prefix, journal.staging);
  const std::string very_last = staged + journal.installs.back();
  const std::set<std::string> last = last_files_of(journal);
  std::vector<ObjectCopy> data;
  std::vector<ObjectCopy> markers;
  bool is_spent = true;
  for (ObjectInfo& object : objects_below(bucket, staged)) {
    const std::string path = object.key.substr(staged.size());
    is_spent &= object.key != very_last;
    (last.contains(path) ? markers : data).push_back({std::move(object), home.key_of(path)});
  }
  if (!is_spent) {
    remove_old(home, journal, last, lease);
    const Copier copier{home, writer_of_staging(journal.staging), runtime, &lease};
    copier.copy(data);
    copier.copy(markers);
    remove_objects(bucket, {very_last}, &lease);
  }
  remove_objects(bucket, {home.key_of(kJournalName)}, &lease);
  discard_staging(home, journal.staging);
}

void remove_claimed(const Home& home, const JournalRecord& claim, Lease* lease) {
  Listing listing(home.bucket);
  std::vector<std::string> keys = keys_in(listing, home, claim.installs);
  const std::string writer = writer_of_staging(claim.staging);
  parallel_for({.threads = 2 * kRequestsAtOnce}, keys.size(), [&](std::size_t i, unsigned) {
    const std::optional<ObjectStatus> status = home.bucket->status(keys[i]);
    if (!status || status->writer != writer) keys[i].clear();
  });
  std::erase(keys, "");
  remove_objects(*home.bucket, keys, lease);
}

void discard_staging(const Home& home, const std::string& staging) {
  remove_staged(home, staging, objects_below(*home.bucket, home.key_of(staging + '/')));
}

void clear_up_home(const Home& home, const Runtime& runtime) {
  const std::vector<std::string> hidden = Listing(home.bucket).dot_names(home.prefix);
  try {
    if (has_name(hidden, kJournalName) || has_name(hidden, kClaimName) ||
        has_name(hidden, kLeaseName))
      take_and_settle_own(home, IfHeld::give_up, runtime);
    for (const std::string& name : hidden) {
      if (name.starts_with(kStagingPrefix)) discard_if_abandoned(home, name);
    }
  } catch (const Error&) {
    // It may be another user's, and what is in this save's way is settled before its commit.
    throw_if_job_cancelled();
  }
}

}  // namespace ckpt

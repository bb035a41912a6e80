#include "storage/remote/commit/bucket_staging.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "runtime/job.h"
#include "storage/remote/commit/bucket_output.h"
#include "storage/remote/commit/copying.h"
#include "storage/remote/commit/records.h"
#include "storage/remote/commit/settling.h"
#include "storage/remote/commit/writer_id.h"
#include "storage/remote/listing.h"

namespace ckpt {
namespace {

[[noreturn]] void fail_lost_object(const std::string& url) {
  fail_at(
      ErrorKind::io,
      "another program removed or changed it before the save was committed, so nothing was saved",
      url);
}

[[noreturn]] void fail_in_commit(const Error& error, std::string_view outcome) {
  fail_at(ErrorKind::io, say("{}; {}", cause_of(error), outcome), error.file(), {},
          ErrorCode::unfinished);
}

// Makes the request that commits. One that was given up on may still have arrived.
void decide(const std::function<void()>& request) {
  throw_if_job_cancelled();
  try {
    request();
  } catch (const Error& error) {
    if (!job_is_cancelled()) throw;
    fail_in_commit(error, "the save was being committed, so the target is the old or the new one");
  }
}

class BucketStaging final : public Staging {
 public:
  BucketStaging(Home home, const Runtime& runtime) : home_(std::move(home)), runtime_(runtime) {}
  BucketStaging(const BucketStaging&) = delete;
  BucketStaging& operator=(const BucketStaging&) = delete;

  ~BucketStaging() override {
    held_.reset();
    if (claim_) as_far_as_possible([&] { give_up_claim(); });
    if (has_staged_) as_far_as_possible([&] { discard_staging(home_, staging_); });
  }

  std::unique_ptr<OutputFolder> add_output(const std::string& subfolder,
                                           const Change& replaced) override {
    return std::make_unique<LeadingOutput>(*this, subfolder, replaced);
  }

  void reserve() override {
    const JobScope scope(runtime_);
    if (!lease_) lease_ = take_settled(home_, IfHeld::wait, runtime_);
  }

  std::vector<Warning> commit(const Change& change) override {
    const JobScope scope(runtime_);
    if (way_ == Way::one_file) commit_one_file(change);
    if (way_ == Way::in_place) commit_in_place(change);
    if (way_ == Way::journal) commit_by_journal(change);
    lease_.reset();
    if (!home_.bucket->lacks_conditions()) return {};
    return {{"no-conditional-writes", "",
             "this store has no conditional writes, so two saves to one place at once are not kept "
             "apart"}};
  }

 private:
  enum class Way { one_file, in_place, journal };

  /// The output of the rank that commits, which writes the last file.
  class LeadingOutput final : public BucketOutput {
   public:
    LeadingOutput(BucketStaging& staging, std::string subfolder, Change replaced)
        : BucketOutput(staging.home_),
          staging_(staging),
          subfolder_(std::move(subfolder)),
          replaced_(std::move(replaced)) {}

    void expect(const OutputOutline& outline) override {
      outline_ = outline;
      place_ = staging_.place(subfolder_, std::exchange(replaced_, {}), outline);
    }

    std::unique_ptr<FileWriter> create(const NewFile& file) override {
      if (file.path != outline_.last_file || staging_.way_ == Way::journal)
        return BucketOutput::create(file);
      // An upload cannot be read before it is completed.
      if (outline_.is_read_back) return writer_to(staging_.staged_, file);
      staging_.held_ = std::make_shared<ObjectUpload>(home_, place_, home_.prefix, file);
      return writer_into(staging_.held_);
    }

   private:
    BucketStaging& staging_;
    std::string subfolder_;
    Change replaced_;
    OutputOutline outline_;
  };

  UploadPlace place(const std::string& subfolder, const Change& replaced,
                    const OutputOutline& outline) {
    const JobScope scope(runtime_);
    const std::uint64_t block_size = block_size_in_bucket(outline.largest_file_size);
    const bool is_alone =
        !outline.is_among_others && subfolder.empty() && replaced.removals.empty();
    // Without listings an old folder looks empty, and staged files cannot be moved or removed.
    const bool needs_listings =
        !is_alone || outline.files > 1 || outline.is_folder || outline.is_read_back;
    if (needs_listings && last_files_.empty())
      page_of(*home_.bucket, home_.prefix, ListDepth::level);
    last_files_.push_back(prefix_of(subfolder) + outline.last_file);
    way_ = is_alone && outline.files == 1                         ? Way::one_file
           : is_alone && outline.is_folder && try_claim(replaced) ? Way::in_place
                                                                  : Way::journal;
    has_staged_ = way_ != Way::one_file || outline.is_read_back;
    if (way_ == Way::in_place) return {writer_, home_.prefix, true, block_size};
    return {writer_, staged_ + prefix_of(subfolder), false, block_size};
  }

  JournalRecord record_of(const Change& change) const {
    JournalRecord record{staging_, change.installs, change.removals};
    const std::set<std::string> last(last_files_.begin(), last_files_.end());
    std::erase_if(record.installs, [&](const std::string& entry) { return last.contains(entry); });
    record.installs.insert(record.installs.end(), last_files_.begin(), last_files_.end());
    return record;
  }

  bool try_claim(const Change& replaced) {
    lease_ = take_settled(home_, IfHeld::give_up, runtime_);
    Listing listing(home_.bucket);
    if (lease_ && keys_in(listing, home_, replaced.installs).empty()) {
      claim_ = record_of(replaced);
      if (create_record(*home_.bucket, home_.key_of(kClaimName), *claim_)) return true;
      claim_.reset();
    }
    lease_.reset();
    return false;
  }

  void give_up_claim() {
    const auto last = home_.bucket->status(home_.key_of(claim_->installs.back()));
    if (!last || last->writer != writer_) {
      // The request for the last file may still arrive, and must not find the others gone.
      if (may_be_committed_ && !last) return;
      // Twice, since the store may still be carrying out uploads that were broken off.
      for (int pass = 0; pass < 2; ++pass) remove_claimed(home_, *claim_, nullptr);
    }
    remove_objects(*home_.bucket, {home_.key_of(kClaimName)}, lease_.get());
  }

  void require_all_there(const Change& change, const std::string& prefix) const {
    Listing listing(home_.bucket);
    for (const StagedFile& file : change.files) {
      if (way_ == Way::in_place && file.path == last_files_[0]) continue;
      const FirstRead found = listing.file(prefix + file.path);
      if (found.outcome != FirstRead::Outcome::found || found.info.size != file.size)
        fail_lost_object(home_.bucket->url_of(home_.key_of(file.path)));
    }
  }

  void install_last_file(const Change& change) {
    const Condition condition = change.replace ? Condition() : Condition::absent();
    const std::string& path = last_files_[0];
    if (held_) {
      const auto appear = [&] { held_->appear(condition); };
      lease_ ? lease_->guard(appear) : appear();
      return;
    }
    const std::optional<ObjectStatus> staged = home_.bucket->status(staged_ + path);
    if (!staged) fail_lost_object(home_.bucket->url_of(home_.key_of(path)));
    Copier{home_, writer_, runtime_, lease_.get(), condition}.copy(
        {{staged->info, home_.key_of(path)}});
  }

  // Only if another save has come in between do these two ways find anything to remove.
  void remove_entries(const std::vector<std::string>& entries) const {
    Listing listing(home_.bucket);
    remove_objects(*home_.bucket, keys_in(listing, home_, entries), lease_.get());
  }

  void commit_one_file(const Change& change) {
    if (!lease_) settle_entry(home_, last_files_[0], runtime_);
    decide([&] { install_last_file(change); });
    remove_entries(change.removals);
  }

  void commit_in_place(const Change& change) {
    lease_->require_held();
    require_all_there(change, home_.prefix);
    remove_entries(change.removals);
    decide([&] {
      may_be_committed_ = true;
      install_last_file(change);
    });
    held_.reset();
    claim_.reset();
    // A claim whose last file is there hides nothing.
    as_far_as_possible(
        [&] { remove_objects(*home_.bucket, {home_.key_of(kClaimName)}, lease_.get()); });
  }

  // Folders that are replaced whole may have a save of their own under way.
  void settle_subfolders() const {
    Listing listing(home_.bucket);
    for (const std::string& path : last_files_) {
      const std::size_t slash = path.find('/');
      if (slash == std::string::npos) continue;
      const Home below{home_.bucket, home_.key_of(path.substr(0, slash + 1))};
      const std::vector<std::string> hidden = listing.dot_names(below.prefix);
      if (std::ranges::find(hidden, kLeaseName) != hidden.end())
        take_settled(below, IfHeld::wait, runtime_);
    }
  }

  // A journal removes all that lies at or below its entries.
  void require_replaceable(const Change& change) const {
    const std::string hidden = std::string("/").append(kHiddenPrefix);
    Listing listing(home_.bucket);
    for (const auto* entries : {&change.installs, &change.removals}) {
      std::vector<std::string> keys = keys_in(listing, home_, *entries);
      std::erase_if(keys, [&](const std::string& key) {
        return key.find(hidden, home_.prefix.size()) != std::string::npos;
      });
      if (!change.replace && !keys.empty()) fail_target_exists(home_.bucket->url_of(keys[0]));
      // A bucket allows a file and a folder of one name, and a survey has seen only the file.
      const auto below = std::ranges::adjacent_find(
          keys, [](const auto& key, const auto& next) { return next.starts_with(key + '/'); });
      if (below != keys.end()) {
        fail_at(ErrorKind::usage,
                "this is in the way, and is not part of a checkpoint; move it first",
                home_.bucket->url_of(below[1]));
      }
    }
  }

  void commit_by_journal(const Change& change) {
    reserve();
    settle_subfolders();
    require_all_there(change, staged_);
    require_replaceable(change);
    const JournalRecord journal = record_of(change);
    const std::string key = home_.key_of(kJournalName);
    decide([&] {
      lease_->guard([&] {
        // From here on the staged files may be the checkpoint, even if the request seems to fail.
        has_staged_ = false;
        has_staged_ = !create_record(*home_.bucket, key, journal);
      });
    });
    if (has_staged_) {
      fail_at(ErrorKind::io, "another save committed at the same moment, so nothing was saved",
              home_.bucket->url_of(home_.prefix));
    }
    try {
      apply_journal(home_, journal, *lease_, runtime_);
    } catch (const Error& error) {
      fail_in_commit(
          error,
          "the new checkpoint is committed and ckpt reads it, but other programs may not "
          "find it until the next save there");
    }
  }

  Home home_;
  Runtime runtime_;
  std::string writer_ = new_writer_id();
  std::string staging_ = staging_name(writer_);
  std::string staged_ = staged_prefix(home_.prefix, staging_);
  Way way_ = Way::journal;
  std::vector<std::string> last_files_;  // Of each output.
  std::unique_ptr<Lease> lease_;
  std::optional<JournalRecord> claim_;
  std::shared_ptr<ObjectUpload> held_;  // The last file, unless it is staged.
  bool has_staged_ = false;
  bool may_be_committed_ = false;
};

}  // namespace

std::unique_ptr<Staging> stage_in_bucket(Home home, const Runtime& runtime) {
  return std::make_unique<BucketStaging>(std::move(home), runtime);
}

}  // namespace ckpt

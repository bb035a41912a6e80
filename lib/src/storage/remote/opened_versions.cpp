#include "storage/remote/opened_versions.h"

#include <map>
#include <mutex>

#include "base/error.h"
#include "runtime/job.h"

namespace ckpt {

struct OpenedVersions::Notes {
  std::mutex mutex;
  bool is_watched = false;
  // Hashes, from a URL to its latest version: a checkpoint can have a million files.
  std::map<std::size_t, std::size_t> versions;
  std::map<std::string, std::string> commits;
};

namespace {

std::shared_ptr<OpenedVersions::Notes> notes_of_job() {
  const auto make = [] { return std::make_shared<OpenedVersions::Notes>(); };
  const std::shared_ptr<Job>& job = job_context().job;
  return job ? job->once<OpenedVersions::Notes>("opened versions", make) : make();
}

/// What one rank tells the others.
struct RankPins {
  std::size_t digest = 0;
  std::vector<std::string> revisions;
  std::vector<std::string> commits;

  static auto fields(auto& self) { return std::tie(self.digest, self.revisions, self.commits); }
};

RankPins pins_in(OpenedVersions::Notes& notes) {
  const std::lock_guard lock(notes.mutex);
  RankPins pins;
  for (const auto& [url, version] : notes.versions) pins.digest += version;
  for (const auto& [revision, commit] : notes.commits) {
    pins.revisions.push_back(revision);
    pins.commits.push_back(commit);
  }
  return pins;
}

}  // namespace

void note_version(const std::string& url, const ObjectInfo& object) {
  const auto notes = notes_of_job();
  const std::lock_guard lock(notes->mutex);
  if (!notes->is_watched) return;
  const std::hash<std::string> hash;
  notes->versions[hash(url)] =
      hash(fmt::format("{} {} {}", object.key, object.size, object.version));
}

void note_commit(const std::string& revision, const std::string& commit) {
  const auto notes = notes_of_job();
  const std::lock_guard lock(notes->mutex);
  notes->commits[revision] = commit;
}

OpenedVersions::OpenedVersions() : notes_(notes_of_job()) {
  const std::lock_guard lock(notes_->mutex);
  notes_->is_watched = true;
}

OpenedVersions::~OpenedVersions() {
  const std::lock_guard lock(notes_->mutex);
  notes_->is_watched = false;
  notes_->versions.clear();
}

void OpenedVersions::require_agreement(RankGroup& ranks, bool same_files,
                                       const std::string& path) const {
  const RankPins own = pins_in(*notes_);
  std::vector<std::string> all;
  try {
    all = ranks.exchange("versions", pack(own));
  } catch (const Error&) {
    return;  // A rank has failed, which the next shared step reports.
  }
  const auto fail_different = [&](const std::string& place, std::size_t a, std::size_t b,
                                  std::string_view what) {
    fail_at(ErrorKind::io,
            say("ranks {} and {} found different {}; it changed while they opened it, or their "
                "machines reach different copies",
                a, b, what),
            place, {}, ErrorCode::changed);
  };
  std::map<std::string, std::pair<std::size_t, std::string>> first_seen;
  for (std::size_t rank = 0; rank < all.size(); ++rank) {
    const auto theirs = unpack<RankPins>(all[rank]);
    for (std::size_t i = 0; i < theirs.revisions.size(); ++i) {
      const std::string& revision = theirs.revisions[i];
      const auto& [first, commit] =
          first_seen.try_emplace(revision, rank, theirs.commits.at(i)).first->second;
      if (commit != theirs.commits[i]) fail_different(revision, first, rank, "commits");
    }
    if (same_files && theirs.digest != own.digest)
      fail_different(path, ranks.world().rank, rank,
                     "versions of it, or of a file that goes with it");
  }
}

}  // namespace ckpt

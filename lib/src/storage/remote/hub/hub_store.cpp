#include "storage/remote/hub/hub_store.h"

#include "base/error.h"
#include "base/text.h"
#include "runtime/job.h"
#include "storage/remote/hub/hub_commit.h"

namespace ckpt {
namespace {

// Without a job, or if it has none yet, this is `otherwise`.
std::shared_ptr<HubCommit> commit_of_this_job(const HubRepository& repository,
                                              std::shared_ptr<HubCommit> otherwise) {
  const std::shared_ptr<Job>& job = job_context().job;
  if (!job) return otherwise;
  return job->once<HubCommit>(
      fmt::format("hub {} {} {}", repository.kind, lowercase(repository.id), repository.revision),
      [&] { return otherwise; });
}

std::shared_ptr<HubCommit> commit_of(const HubRepository& repository) {
  return commit_of_this_job(repository, std::make_shared<HubCommit>(repository));
}

class HubStore final : public ObjectStore {
 public:
  explicit HubStore(const HubRepository& repository)
      : top_(repository.top), commit_(commit_of(repository)) {}

  std::string url_of(const std::string& key) const override {
    return key.empty() ? top_ : fmt::format("{}/{}", top_, key);
  }

  std::optional<ListPage> list(const std::string& prefix, ListDepth depth,
                               const std::string& page) const override {
    return commit_->list(prefix, depth, page);
  }

  FirstRead first_read(const std::string& key, std::size_t head_size) const override {
    FirstRead first = http::first_read(commit_->access_to(key, url_of(key)), key, head_size);
    // The Hub says so if a file is missing.
    if (first.outcome == FirstRead::Outcome::refused)
      fail_at(ErrorKind::io, first.refusal, url_of(key));
    first.info.version.clear();
    return first;
  }

  void read(const ObjectInfo& object, std::uint64_t offset,
            std::span<std::byte> out) const override {
    http::ObjectAccess access = commit_->access_to(object.key, url_of(object.key));
    // Elsewhere a 404 means that the object has changed.
    access.get = [&access, get = access.get](http::Request request) {
      http::Response response = get(std::move(request));
      if (response.status == 404) fail_at(ErrorKind::io, access.explain(response), access.shown);
      return response;
    };
    http::read_range(access, object, offset, out);
  }

  bool is_immutable() const override { return true; }

 private:
  std::string top_;
  std::shared_ptr<HubCommit> commit_;
};

}  // namespace

StorePtr hub_store(const HubRepository& repository) {
  return std::make_shared<HubStore>(repository);
}

std::string hub_commit(const HubRepository& repository) {
  const std::shared_ptr<HubCommit> commit = commit_of(repository);
  // What has been fetched serves that name too.
  commit_of_this_job(repository.at(commit->hash()), commit);
  return commit->hash();
}

}  // namespace ckpt

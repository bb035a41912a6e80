#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "storage/location.h"
#include "storage/remote/bucket.h"

namespace ckpt::test {

/// A bucket with the rules of S3, and the leniency of MinIO: a version is a digest of the bytes,
/// and a condition on it is ignored if nothing is there.
class MemoryBucket final : public Bucket {
 public:
  static constexpr const char* kUrl = "bucket://test";

  struct Object {
    std::string bytes;
    std::string writer = {};
    std::chrono::seconds age{0};
  };

  /// Told of each request, such as "put", before it takes effect, and on its thread. It may throw.
  using Hook = std::function<void(std::string_view request, const std::string& key)>;

  /// Not while requests are under way.
  void before_each(Hook hook) { state_->hook = std::move(hook); }
  bool is_in_hook() const { return state_->hooks_running > 0; }
  void set_page_size(std::size_t size) { state_->page_size = size; }
  void deny_listing_above(std::string prefix) { state_->listable = std::move(prefix); }

  // These are no requests.
  std::map<std::string, Object> objects() const;
  void set(const std::string& key, std::string bytes);
  void erase(const std::string& key);
  std::size_t open_uploads() const;
  /// Makes every object older.
  void pass_time(std::chrono::seconds time);

  std::string url_of(const std::string& key) const override;
  std::optional<ListPage> list(const std::string& prefix, ListDepth depth,
                               const std::string& page) const override;
  FirstRead first_read(const std::string& key, std::size_t head_size) const override;
  void read(const ObjectInfo& object, std::uint64_t offset,
            std::span<std::byte> out) const override;
  std::optional<ObjectStatus> status(const std::string& key) const override;
  std::optional<SmallObject> get(const std::string& key, std::uint64_t limit) const override;
  std::optional<std::string> put(const std::string& key, std::span<const std::byte> bytes,
                                 const std::string& writer,
                                 const Condition& condition) const override;
  Upload begin_upload(const std::string& key, const std::string& writer) const override;
  UploadedPart upload_part(const Upload& upload, unsigned number,
                           std::span<const std::byte> bytes) const override;
  bool is_beside(const Bucket& other) const override { return &other == this; }
  UploadedPart copy_part(const Upload& upload, unsigned number,
                         const ObjectRange& from) const override;
  std::optional<std::string> complete(const Upload& upload, const std::vector<UploadedPart>& parts,
                                      const Condition& condition) const override;
  void abort(const Upload& upload) const override;
  void remove(std::span<const std::string> keys) const override;
  bool lacks_conditions() const override { return false; }

 private:
  struct Stored : Object {
    std::string version;
  };

  std::unique_lock<std::mutex> request(std::string_view name, const std::string& key) const;
  ObjectStatus status_of(const std::string& key) const;
  const std::string& pinned(const ObjectInfo& object) const;
  std::map<unsigned, std::string>& parts_of(const Upload& upload) const;
  std::optional<std::string> store(const std::string& key, Object object,
                                   const Condition& condition) const;

  // Copies share it, as two clients of one bucket do.
  struct State {
    // Only `pass_time` moves its clock.
    WallTime now = std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now());
    Hook hook;
    std::atomic<int> hooks_running = 0;
    std::size_t page_size = 1000;
    std::string listable;
    std::mutex mutex;
    std::map<std::string, Stored> objects;
    std::map<std::string, std::map<unsigned, std::string>> uploads;
    std::uint64_t uploads_begun = 0;
  };
  std::shared_ptr<State> state_ = std::make_shared<State>();
};

/// While it lives, paths below `bucket://test` lie in a `MemoryBucket`. A hook gets a client of its
/// own, as another process would have: else it could wait for the very read that it holds up.
class ScratchBucket {
 public:
  ScratchBucket();

  const std::shared_ptr<MemoryBucket>& bucket() const { return bucket_; }
  MemoryBucket* operator->() const { return bucket_.get(); }
  std::string operator/(const std::string& key) const { return bucket_->url_of(key); }

 private:
  std::shared_ptr<MemoryBucket> bucket_ = std::make_shared<MemoryBucket>();
  ExtraScheme scheme_;
};

}  // namespace ckpt::test

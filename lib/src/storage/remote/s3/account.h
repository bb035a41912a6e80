#pragma once

#include <atomic>
#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "ckpt/error.h"
#include "storage/remote/s3/keys.h"
#include "storage/remote/s3/settings.h"

namespace ckpt::s3 {

/// What a store's answers have shown about a bucket.
struct BucketFacts {
  std::atomic<bool> exists = false;
  std::atomic<bool> refuses_crc = false;
  std::atomic<bool> refuses_batch_removal = false;
  /// A bit for each kind of write and condition, since a store may have some and lack others.
  std::atomic<unsigned> refused_conditions = 0;
};

/// One configuration, with the keys and the facts found under it. It is shared by all threads, and
/// lasts from call to call while the configuration stays the same.
class Account {
 public:
  /// Reads the configuration, once for each job.
  static std::shared_ptr<Account> current();

  explicit Account(Configuration configuration);

  const Settings& settings() const { return settings_; }

  /// Finds them at first, and renews them ahead of their expiry.
  AccessKeys keys();
  /// The store took those as expired, or wants some. True if there are others now.
  bool replace_keys(const AccessKeys& refused);

  BucketFacts& facts_of(const std::string& bucket);
  std::string region_of(const std::string& bucket) const;
  void set_region(const std::string& bucket, const std::string& region);

 private:
  void renew_keys(std::unique_lock<std::mutex>& lock);
  AccessKeys keys_after(const std::optional<AccessKeys>& old) const;

  const Configuration configuration_;
  const Settings settings_;

  std::optional<AccessKeys> keys_;
  WallTime found_at_ = {};
  WallTime renew_at_ = {};
  int renewing_process_ = 0;  ///< A forked child must not wait for its parent's thread.
  std::shared_ptr<const Error> last_failure_;  ///< Of a renewal, for those who waited for it.
  std::map<std::string, BucketFacts> facts_;
  std::map<std::string, std::string> regions_;
};

}  // namespace ckpt::s3
